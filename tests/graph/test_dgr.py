from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import factories
from veilmatch.backbones.weights import load_weights, save_weights
from veilmatch.device import to_tensors
from veilmatch.errors import SettingsError
from veilmatch.graph.geometry import create_grid
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.training.cohort import fit_cohorts
from veilmatch.training.model_specs import build_method


@pytest.fixture
def crops(tmp_path):
    return to_tensors(factories.create_store(tmp_path / "crops").read(range(6)))


def test_nodes_start_on_grid_and_every_parameter_gets_gradient(crops):
    network = build_method(factories.create_design(), factories.CROP_SPEC)
    assert_close(network.encode(crops).positions[0, 0], create_grid(6, 2))
    torch.nn.init.normal_(network.encoder.locator.offsets[-1].weight, std=0.1)
    templates = network.encode(crops)
    network.training_score(templates, templates).sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in network.parameters())


def test_shifts_are_rejected_if_crop_does_not_wrap():
    with pytest.raises(SettingsError, match=r"matching.shifts"):
        build_method(factories.create_design(shifts=1), factories.CROP_SPEC)


@torch.no_grad()
def test_views_compensate_for_rotation(crops):
    crop_spec = replace(factories.CROP_SPEC, wraps=True)
    rotated = replace(crops, pixels=crops.pixels.roll(8, 2))
    scores = {}
    for shifts in (0, 1):
        network = build_method(
            factories.create_design(shifts=shifts, shift_step=8), crop_spec
        ).eval()
        scores[shifts] = network.score(network.encode(crops), network.encode(rotated)).diagonal()
    assert_close(scores[1], torch.ones(6))
    assert scores[0].max() < 0.8


@pytest.mark.parametrize("seed", range(4))
def test_rotating_reduced_nodes_equals_sampling_rotated_maps(crops, seed):
    crop_spec = replace(factories.CROP_SPEC, wraps=True)
    graph = {"max_offset": 0, "attention": False, "nodes": 12, "rows": 1 + seed}
    matching = {"shifts": 2, "shift_step": 1.5 + seed, "shifts_in_training": True}
    network = build_method(
        factories.create_design(graph | {"visibility": True}, **matching), crop_spec, seed
    )
    network.encoder.segmenter.classifier[-1].weight.data *= 30  # so that some cells are occluded
    with patch.object(network.encoder, "_compute_nodes", side_effect=AssertionError):
        actual = network.encode(crops)
    network.encoder.locator.is_rectangular_grid = False
    assert_close(actual.get_arrays(), network.encode(crops).get_arrays(), atol=1e-4, rtol=0)
    assert actual.visible.std() > 0.01


@torch.no_grad()
def test_cohort_statistics_match_numpy_after_save_and_load(tmp_path, crops):
    store = factories.create_store(
        tmp_path / "cohort", identity_count=200, images_per_identity=1, seed=1, shard_size=300
    )
    design = factories.create_design(cohort=300, structure_weight=0)
    network = build_method(design, factories.CROP_SPEC).eval()
    network.encoder.fit_feature_statistics([crops.pixels])
    raw_scores = network.score(
        network.encode(crops), network.encode(to_tensors(store.read(range(200))))
    ).numpy()
    top_scores = np.sort(raw_scores)[:, -40:]
    fit_cohorts({"dgr": network}, store, factories.CROP_SPEC, factories.CPU)
    save_weights(network, tmp_path / "weights")
    reloaded = build_method(design, factories.CROP_SPEC, seed=1).eval()
    load_weights(reloaded, tmp_path / "weights")
    prior_std = float(
        reloaded.cohort.prior_KK2[:, 0, 1] @ reloaded.encode(crops).conditions.mean(0)
    )
    expected = np.column_stack([top_scores.mean(1), (top_scores.std(1, ddof=1) + prior_std) / 2])
    np.testing.assert_allclose(reloaded.encode(crops).cohort_stats[:, 0], expected, atol=2e-2)


@torch.no_grad()
def test_small_cohort_stores_impostor_statistics_as_prior(tmp_path):
    store = factories.create_store(tmp_path, identity_count=10, images_per_identity=2)
    networks = {
        size: build_method(factories.create_design(cohort=size), factories.CROP_SPEC).eval()
        for size in (10, 20)
    }
    templates = networks[20].encode(to_tensors(store.read(range(20))))
    raw_scores = networks[20].score(templates, templates)
    top_scores = sorted(
        float(raw_scores[a, b]) for a in range(20) for b in range(20) if a // 2 != b // 2
    )[-72:]
    fit_cohorts(networks, store, factories.CROP_SPEC, factories.CPU)
    clean = {size: network.cohort.prior_KK2[0, 0].tolist() for size, network in networks.items()}
    assert clean[20] == pytest.approx([np.mean(top_scores), np.std(top_scores, ddof=1)], abs=1e-2)
    assert clean[10] != clean[20]


@torch.no_grad()
def test_bfloat16_gives_nearly_equal_float32_templates(crops):
    network = build_method(factories.create_design(), factories.CROP_SPEC).eval()
    with torch.autocast("cpu", torch.bfloat16):
        approximate = network.encode(crops)
    assert_close(approximate.get_arrays(), network.encode(crops).get_arrays(), atol=0.05, rtol=0)


@torch.no_grad()
def test_shared_trunk_cache_changes_no_template_and_computes_each_batch_once(crops):
    graphs = {}, {"enabled": False}, {"visibility": True}
    networks = [
        build_method(factories.create_design(g), factories.CROP_SPEC).eval() for g in graphs
    ]
    networks[2].encoder.segmenter.classifier[-1].bias.fill_(0.3)  # so that it inpaints
    batches = crops, crops[:3], crops.map(torch.clone)

    def encode_all():
        return [network.encode(batch).get_arrays() for batch in batches for network in networks]

    expected, cache, calls = encode_all(), TrunkCache(10**6), []
    for network in networks:
        network.encoder.trunk_cache = cache
        network.encoder.backbone.trunk.register_forward_hook(lambda *_: calls.append(1))
    assert_close(encode_all(), expected, rtol=0, atol=0)
    assert len(calls) == 4  # two distinct batches, each original and inpainted
