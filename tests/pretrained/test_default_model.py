"""The default model on real faces, with InsightFace as the oracle."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.peer_insightface import embed_face, load_insightface
from recognizer_fixtures import SUBJECTS
from veilmatch import NoSubjectFound, Recognizer, import_model
from veilmatch.preprocess.decode import read_photo


@pytest.fixture(scope="module")
def default(pretrained_model):
    return Recognizer.load(pretrained_model, "cpu")


@pytest.fixture(scope="module")
def oracle(insightface_pack):
    return load_insightface(insightface_pack)


@pytest.fixture(scope="module")
def portraits(lfw_path):
    return [np.array(Image.open(lfw_path(name, 1))) for name in SUBJECTS]


def test_aligned_crops_give_insightfaces_embeddings(default, oracle, portraits):
    aligned = Recognizer.load(default.model.directory, "cpu", aligned=True)
    for pixels in portraits:
        crop = default.cropper.find(read_photo(pixels))[0].pixels
        [expected] = oracle.models["recognition"].get_feat(np.ascontiguousarray(crop[..., ::-1]))
        [actual] = aligned.embed(crop).unrotated_vector
        assert actual @ expected / np.linalg.norm(expected) > 0.9999
    with pytest.raises(NoSubjectFound, match="not an aligned crop of 112 × 112"):
        aligned.embed(portraits[0][:200])


def test_images_give_nearly_insightfaces_embeddings(default, oracle, portraits):
    cosines = [
        default.embed(pixels, face="central").unrotated_vector[0]
        @ embed_face(oracle, pixels, "central")[0]
        for pixels in portraits
    ]
    assert min(cosines) > 0.95


@pytest.mark.parametrize("detector", ["scrfd", "mtcnn"])
def test_shipped_thresholds_separate_subjects(insightface_pack, lfw_path, tmp_path, detector):
    model = import_model(insightface_pack, tmp_path, detector=detector)
    recognizer = Recognizer.load(model.directory, "cpu")
    gallery = tmp_path / "new.gallery"
    for name in SUBJECTS[:3]:
        recognizer.enroll(gallery, [lfw_path(name, 1), lfw_path(name, 3)], name, face="central")
    results = recognizer.identify(gallery, [lfw_path(name, 2) for name in SUBJECTS], face="central")
    assert [result.name for result in results] == [*SUBJECTS[:3], None, None]
    assert {result.fpir for result in results} == {0.01}
    assert model.calibration.count_max_references() >= 30_000
    [result] = recognizer.identify(
        gallery, lfw_path(SUBJECTS[0], 2), scorer="siamese", face="central"
    )
    assert result.name == SUBJECTS[0]


def test_node_similarity_is_lowest_under_an_occluder(default, portraits):
    masked = portraits[0].copy()
    masked[135:185, 85:165] = (150, 195, 225)
    first, second = (default.embed(pixels).unrotated_nodes[0] for pixels in (portraits[0], masked))
    cosines = (first * second).sum(1).reshape(4, 4)
    assert cosines[3, 1:3].max() + 0.2 < cosines[:2].mean()
    assert default.explain(portraits[0], masked).picture.width > 1000
