"""1:N identification of real faces with the Siamese scorer."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from recognizer_fixtures import (
    HIGH_FPIR,
    LOW_QUALITY_IMAGE,
    LOWER_HALF,
    UPPER_HALF,
    add_unchecked_references,
    occlude_rows,
)
from veilmatch import GalleryError, Recognizer, UnsupportedRate
from veilmatch.artifacts.impostors import ImpostorSet
from veilmatch.inference.model_gallery import ModelGallery
from veilmatch.openset.gallery_scorer import find_true_impostors, load_gallery_scorer
from veilmatch.openset.siamese import Siamese

TOO_FEW_SUBJECTS = "two subjects with two"


@pytest.fixture(scope="module")
def siamese(recognizer):
    """A recognizer of the same model, whose default scorer is a small Siamese network."""
    config = recognizer.model.config
    changes = {"scorer": "siamese", "siamese": config.siamese | {"width": 256}}
    model = replace(recognizer.model, config=config.model_copy(update=changes))
    result = Recognizer(model, recognizer.encoder)
    model.__dict__["calibration"] = recognizer.calibration.model_copy(
        update={"fpir": 0.05}  # the Siamese scorer supports no lower rate on this model
    )
    return result


def test_network_is_fitted_once_per_gallery_change(siamese, gallery, lfw_path, monkeypatch):
    fit_sizes, fit = [], Siamese.fit
    monkeypatch.setattr(Siamese, "fit", lambda *args: fit_sizes.append(len(args[1])) or fit(*args))
    probes = [lfw_path("Tom_Ridge", 5), lfw_path("Tiger_Woods", 1)]
    results = siamese.identify(gallery, probes)
    assert [(r.scorer, r.name) for r in results] == [("siamese", "Tom_Ridge"), ("siamese", None)]
    assert siamese.identify(gallery.path, probes) == results  # reads the stored network
    ranked = siamese.identify(gallery, probes, top_k=2)
    assert [replace(each, candidates=None) for each in ranked] == results
    assert [[c.reaches_threshold for c in r.candidates] for r in ranked] == [
        [True, False],
        [False, False],
    ]
    assert [r.candidates[0].score for r in ranked] == [r.score for r in results]
    file_size = gallery.path.stat().st_size
    gallery.forget("Tom_Ridge")
    assert gallery.path.stat().st_size < file_size / 4
    assert siamese.identify(gallery, probes[0])[0].name is None
    siamese.enroll(gallery, [lfw_path("Tiger_Woods", n) for n in (1, 2)], "Tiger")
    assert siamese.identify(gallery, probes[1])[0].name == "Tiger"
    assert fit_sizes == [15, 12, 14]


def test_threshold_holds_in_every_condition(siamese, gallery):
    model, model_gallery = siamese.model, ModelGallery(siamese.model, gallery)
    snapshot = model_gallery.read_snapshot()
    vectors_GD = model_gallery.get_templates(snapshot).unrotated_vector
    scorer = load_gallery_scorer(model, gallery, snapshot, vectors_GD)
    is_impostor_S = find_true_impostors(model.impostors, torch.tensor(vectors_GD)).numpy()
    rates = [
        np.mean(scorer.score_references(vectors_SD).max(1) >= scorer.get_threshold(0.2).score)
        for vectors_SD in model.impostors.vectors[:, is_impostor_S]
    ]
    assert 0.1 < max(rates) <= 0.2


def test_enrolled_calibration_subjects_are_not_impostors():
    generator = torch.Generator().manual_seed(0)
    centers = torch.randn(12, 1, 64, generator=generator)
    vectors = centers + 0.3 * torch.randn(12, 8, 64, generator=generator)
    vectors = torch.nn.functional.normalize(vectors, dim=-1)
    impostors = ImpostorSet(vectors[:10, :4].reshape(1, 40, 64).numpy(), np.arange(40) // 4)
    is_impostor = find_true_impostors(impostors, vectors[[3, 10, 11], 4:].flatten(0, 1))
    assert is_impostor.tolist() == [index // 4 != 3 for index in range(40)]


def test_only_default_scorer_falls_back_to_graph(siamese, gallery, lfw_path, tmp_path):
    image, small_gallery = lfw_path("Tom_Ridge", 1), tmp_path / "one.gallery"
    siamese.enroll(small_gallery, image, "Tom")
    [result] = siamese.identify(small_gallery, image)
    assert (result.name, result.scorer) == ("Tom", "graph")
    assert TOO_FEW_SUBJECTS in result.note
    with pytest.raises(GalleryError, match=TOO_FEW_SUBJECTS):
        siamese.identify(small_gallery, image, scorer="siamese")
    [result] = siamese.identify(gallery, image, fpir=0.01)
    assert (result.scorer, result.fpir) == ("graph", 0.01)
    with pytest.raises(UnsupportedRate):
        siamese.identify(gallery, image, fpir=0.01, scorer="siamese")


def test_probe_without_overlap_fails(siamese, fixed_box_recognizer, lfw_path, tmp_path):
    recognizer, file = Recognizer(siamese.model, siamese.encoder), tmp_path / "two.gallery"
    recognizer.cropper = fixed_box_recognizer.cropper
    for name in ("Tom_Ridge", "Gray_Davis"):
        recognizer.enroll(file, [occlude_rows(lfw_path(name, n), LOWER_HALF) for n in (1, 2)], name)
    probes = [occlude_rows(lfw_path("Tom_Ridge", 1), UPPER_HALF), lfw_path("Tom_Ridge", 1)]
    results = recognizer.identify(file, probes, fpir=HIGH_FPIR, scorer="siamese")
    assert [each.code for each in results] == ["hidden", None]


def test_rejected_reference_is_never_accepted(siamese, gallery, shared_data, lfw_path):
    image = shared_data / LOW_QUALITY_IMAGE
    add_unchecked_references(siamese, gallery, "Gary", siamese.embed(image))
    probes = [image, lfw_path("Tiger_Woods", 1), lfw_path("Tom_Ridge", 1)]
    results = siamese.identify(gallery, probes, scorer="siamese")
    assert [each.status for each in results] == ["failed", "unknown", "known"]
