import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from veilmatch.core.batch import to_numpy
from veilmatch.core.config import Architecture, DgrConfig, GraphSettings, MatchingSettings
from veilmatch.core.crop import Crop, CropBatch
from veilmatch.core.protocols import Threshold
from veilmatch.method import TorchBackend
from veilmatch.preprocess.crop import FACE, IRIS
from veilmatch.report.canvas import Canvas
from veilmatch.report.evidence import compute_evidence
from veilmatch.report.explain import _fade_set_aside_regions, draw_match
from veilmatch.training.model_specs import build_method

THRESHOLD = Threshold(0.5, 0.001)


def build_encoder(crop_spec, graph=None, **matching):
    design = DgrConfig(
        backbone=Architecture(name="iris"),
        graph=GraphSettings(**graph or {}),
        matching=MatchingSettings(**matching),
    )
    return TorchBackend(build_method(design, crop_spec), torch.device("cpu"))


def generate_crop(crop_spec, seed):
    shape = (crop_spec.height // 8, crop_spec.width // 8, crop_spec.channels)
    pixels = np.random.default_rng(seed).integers(0, 256, shape, np.uint8).repeat(8, 0).repeat(8, 1)
    return Crop(pixels, np.ones(pixels.shape[:2], bool), (0, 0, 1, 1))


@pytest.fixture
def drawn_texts(monkeypatch):
    """Every string that is drawn."""
    texts, draw = [], Canvas.draw_text

    def record_text(self, x, y, text, *args, **style):
        texts.append(text)
        draw(self, x, y, text, *args, **style)

    monkeypatch.setattr(Canvas, "draw_text", record_text)
    return texts


def explain_pair(encoder, crops):
    templates = encoder.encode(CropBatch.stack(crops)).map(to_numpy)
    network = encoder.method
    return compute_evidence(network.design, network.crop_spec, templates[0], templates[1])


def test_evidence_sums_to_network_score():
    encoder = build_encoder(IRIS, shifts=2, structure_weight=0, global_weight=0.3)
    crops = generate_crop(IRIS, 0), generate_crop(IRIS, 1)
    evidence = explain_pair(encoder, crops)
    templates = encoder.encode(CropBatch.stack(crops))
    expected = encoder.score(templates[0], templates[1]).item()
    assert evidence.score == pytest.approx(expected, abs=1e-6)
    node_mean = evidence.cosines_N[evidence.is_counted_N].mean()
    assert evidence.score == pytest.approx(0.3 * evidence.global_cosine + 0.7 * node_mean, abs=1e-5)


@pytest.mark.parametrize("columns", [-48, 16])
def test_rotated_iris_nodes_are_drawn_on_same_texture(columns):
    first = generate_crop(IRIS, 0)
    second = replace(first, pixels=np.roll(first.pixels, columns, axis=1))
    evidence = explain_pair(build_encoder(IRIS, shifts=3, shift_step=16), (first, second))
    first_points, second_points = evidence.positions_2N2 * (IRIS.width, IRIS.height)
    assert (second_points[:, 0] - first_points[:, 0]) % IRIS.width == pytest.approx(
        columns % IRIS.width, abs=1e-3
    )
    assert evidence.positions_2N2.min() >= 0
    assert evidence.positions_2N2.max() < 1
    assert evidence.rotation == pytest.approx(-columns / IRIS.width)


def test_occluded_nodes_are_set_aside():
    first = generate_crop(FACE, 0)
    occluded = first.pixels.copy()
    occluded[112:] = generate_crop(FACE, 1).pixels[112:]
    evidence = explain_pair(build_encoder(FACE), (first, replace(first, pixels=occluded)))
    heights = evidence.positions_2N2[1, :, 1]
    assert not evidence.is_counted_N[heights > 0.8].any()
    assert evidence.is_counted_N[heights < 0.4].all()


def test_fading_follows_nearest_node_across_seam():
    positions, is_counted = np.array([[0.05, 0.5], [0.5, 0.5]]), np.array([False, True])
    for wraps, expected in ((True, [True, False, True]), (False, [True, False, False])):
        faded = _fade_set_aside_regions(
            np.zeros((10, 100, 1), np.uint8), positions, is_counted, wraps
        )
        assert (faded[5, [5, 50, 95], 0] > 0).tolist() == expected


@pytest.mark.parametrize(
    ("crop_spec", "graph", "matching", "phrase"),
    [
        (FACE, {"nodes": 2}, {}, "The least similar node"),
        (FACE, {"nodes": 8}, {"dynamic": False}, "8 of 8 nodes counted"),
        (IRIS, {"nodes": 256}, {"shifts": 1}, "The 10 most similar nodes"),
        (IRIS, {"enabled": False}, {"shifts": 1}, "It has no nodes to set aside."),
    ],
)
def test_every_model_kind_is_drawn(crop_spec, graph, matching, phrase, drawn_texts):
    crops = generate_crop(crop_spec, 0), generate_crop(crop_spec, 1)
    evidence = explain_pair(build_encoder(crop_spec, graph, **matching), crops)
    figure = draw_match(evidence, crops, THRESHOLD, ("a", "b"))
    assert (figure.mode, figure.width) == ("RGB", 1500)
    assert phrase in " ".join(drawn_texts)


@pytest.mark.parametrize(("offset", "decision"), [(0, "Match: same subject"), (1e-4, "No match")])
def test_decision_changes_at_threshold(offset, decision, drawn_texts):
    crops = generate_crop(FACE, 0), generate_crop(FACE, 1)
    evidence = explain_pair(build_encoder(FACE), crops)
    draw_match(evidence, crops, Threshold(evidence.score + offset, 0.001), ("a", "b"))
    assert decision in drawn_texts
    assert "for a 0.1% false match rate" in drawn_texts
    numbers = {text.split()[1] for text in drawn_texts if text.startswith(("score ", "threshold "))}
    assert len(numbers) == (2 if offset else 1)


@pytest.mark.filterwarnings("error")
def test_labels_are_literal_and_truncated(caplog):
    labels = ("김민수 $\\nonsense{$ <b>\n\udcff🙂.jpg", "long/" * 5000)
    crops = generate_crop(FACE, 0), generate_crop(FACE, 1)
    with caplog.at_level(logging.WARNING):
        figure = draw_match(explain_pair(build_encoder(FACE), crops), crops, THRESHOLD, labels)
    assert not caplog.records
    assert (np.asarray(figure)[20:, -30:] == 255).all()  # the margin is blank


def test_label_accents_are_composed_and_unprintable_characters_are_replaced(drawn_texts):
    Canvas(200, 20).draw_label(0, 10, 200, "Jose\N{COMBINING ACUTE ACCENT}\0\udcff.jpg", 12)
    assert drawn_texts == ["José??.jpg"]
