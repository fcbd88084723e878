"""Loading a `Recognizer`, and using it with an iris model and in a forked process."""

import os
import shutil
import subprocess
import sys

import pytest

import veilmatch
from recognizer_fixtures import BLANK_IMAGE, brighten_image
from veilmatch import ModelError, ModelMismatch, Recognizer, SettingsError

SEARCH_BEFORE_AND_AFTER_FORK = """
import os, signal, sys
from dataclasses import replace
from veilmatch import Gallery, Recognizer

model_directory, gallery, *probes = sys.argv[1:]
recognizer = Recognizer.load(model_directory, "cpu")
config = recognizer.model.config
config = config.model_copy(update={"siamese": config.siamese | {"width": 256}})
recognizer.model = replace(recognizer.model, config=config)

def search(scorer):
    results = recognizer.identify(gallery, probes, fpir=0.3, scorer=scorer)
    assert [result.name for result in results] == ["Tom_Ridge", "Hugo_Chavez"]

for scorer, subject in [("graph", "Laura_Bush"), ("siamese", "Gray_Davis")]:
    search(scorer)
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        search(scorer)
        Gallery(gallery).forget(subject)  # the Siamese network must be fitted again
        search(scorer)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0, scorer
"""


def test_every_exported_name_exists():
    assert all(hasattr(veilmatch, name) for name in veilmatch.__all__)
    assert not hasattr(veilmatch, "Recogniser")


def test_model_can_be_moved_and_corruption_raises(iris_model, tmp_path):
    def corrupt_file(name):
        (directory / name).write_bytes((directory / name).read_bytes()[:-1] + b"\xff")

    directory = shutil.copytree(iris_model, tmp_path / "모델 copy")
    corrupt_file("weights.safetensors")
    recognizer = Recognizer.load(directory, "cpu")
    with pytest.raises(ModelError, match=r"weights\.safetensors is missing or corrupt"):
        recognizer.export(tmp_path / "model.onnx")
    corrupt_file("encoder.onnx")
    with pytest.raises(ModelError, match=r"encoder\.onnx is missing or corrupt"):
        Recognizer.load(directory, "cpu")


def test_unavailable_device_raises(iris_model):
    with pytest.raises(SettingsError, match="cuda:99"):
        Recognizer.load(iris_model, "cuda:99")


def test_iris_model_has_same_interface(iris_model, shared_data, gallery_file, tmp_path):
    recognizer, directory = Recognizer.load(iris_model), tmp_path / "eyes"
    subjects, file = ("050", "051"), tmp_path / "eyes.gallery"
    for subject in subjects:
        shutil.copytree(shared_data / "iitd" / subject, directory / subject)
    eye, impostor = (min((directory / subject).iterdir()) for subject in subjects)
    assert recognizer.verify(eye, brighten_image(eye))
    assert not recognizer.verify(eye, impostor)
    recognizer.enroll(file, eye, "Fifty")
    results = recognizer.identify(file, [brighten_image(eye), impostor, BLANK_IMAGE])
    assert [result.status for result in results] == ["known", "unknown", "failed"]
    with pytest.raises(ModelMismatch):
        recognizer.enroll(gallery_file, eye, "Fifty")
    counts = [len(list(directory.glob(f"{s}/*_{side}.*"))) for s in subjects for side in "LR"]
    expected = sum(count * (count - 1) // 2 for count in counts)  # each eye is an identity
    assert recognizer.evaluate(directory)["genuine_pairs"] == expected < 90


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_searches_with_two_threads(face_model, gallery, lfw_path):
    arguments = [face_model, gallery.path, lfw_path("Tom_Ridge", 1), lfw_path("Hugo_Chavez", 1)]
    command = [sys.executable, "-c", SEARCH_BEFORE_AND_AFTER_FORK, *arguments]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True, timeout=300)
