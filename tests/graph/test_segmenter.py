import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_images
from torch import nn
from torch.testing import assert_close

from veilmatch.artifacts.model_config import BACKBONE_WEIGHTS
from veilmatch.backbones.base import build_backbone
from veilmatch.core.config import Architecture
from veilmatch.core.crop import CropBatch
from veilmatch.device import to_tensors
from veilmatch.evaluation.occlusion import Occlusion
from veilmatch.graph.adapters import OcclusionAdapters
from veilmatch.graph.segmenter import fill_occluded
from veilmatch.matching.normalization import CONDITIONS
from veilmatch.model_folder import Model
from veilmatch.preprocess.crop import FACE
from veilmatch.preprocess.decode import read_photo
from veilmatch.preprocess.face import FaceCropper
from veilmatch.training.model_specs import load_pretrained_backbone


@pytest.mark.parametrize("mirrors", [True, False])
def test_fill_matches_reference_loop_and_ignores_occluded_pixels(mirrors):
    rng = torch.Generator().manual_seed(0)
    pixels = 255 * torch.rand(1, 3, 4, 6, generator=rng)
    occluded = torch.rand(4, 6, generator=rng) < 0.5
    filled = fill_occluded(pixels, occluded[None, None].float(), mirrors)
    mean = pixels[0][:, ~occluded].sum(1) / ((~occluded).sum() + 1)
    for y, x in itertools.product(range(4), range(6)):
        sources = [column for column in (x, 5 - x)[: 1 + mirrors] if not occluded[y, column]]
        assert_close(filled[0, :, y, x], pixels[0, :, y, sources[0]] if sources else mean)
    assert_close(
        fill_occluded(pixels.where(~occluded, 7), occluded[None, None].float(), mirrors), filled
    )


@torch.no_grad()
@pytest.mark.parametrize("name", ["facenet", "timm"])
def test_adapters_change_only_occluded_crops(name):
    backbone = build_backbone(Architecture(name=name), FACE)
    adapters = OcclusionAdapters(backbone, 8)
    for parameter in adapters.parameters():
        nn.init.normal_(parameter)
    maps = backbone.trunk(255 * torch.rand(2, 3, 160, 160))
    occluded = torch.zeros_like(maps[:, :1])
    occluded[1, :, 4:] = 1
    original, adapted = backbone.head(maps), adapters(backbone.head, maps, occluded)
    assert torch.equal(adapted[0], original[0])
    assert not torch.allclose(adapted[1], original[1])


@pytest.fixture(scope="module")
def faces(shared_data):
    """Crops of 40 identities from a dataset that the model was not trained on."""
    cropper, files = FaceCropper(), sorted(shared_data.glob("orl/s*/1.pgm"))
    return CropBatch.stack([cropper.find(read_photo(image))[0] for image in files])


@pytest.fixture(scope="module")
def network(face_model):
    return Model.open(face_model).network


def encode_crops(network, crops):
    return network.encode(to_tensors(crops))


def occlude_faces(family, faces):
    return Occlusion(family, 0.5).apply(faces, list(map(str, range(len(faces)))), FACE)


@torch.no_grad()
def test_segmenter_detects_unseen_mask(network, faces):
    clean, masked = (
        encode_crops(network, faces),
        encode_crops(network, occlude_faces("respirator", faces)),
    )
    mouth, eyes = [9, 10, 13, 14], [1, 2, 5, 6]
    assert clean.unrotated_visible[:, mouth + eyes].mean() > 0.9
    assert masked.unrotated_visible[:, mouth].mean() < 0.3
    assert masked.unrotated_visible[:, eyes].mean() > 0.8
    assert CONDITIONS[clean.conditions.mean(0).argmax()] == "clean"
    assert CONDITIONS[masked.conditions.mean(0).argmax()] in ("mask", "bottom")


@torch.no_grad()
@pytest.mark.parametrize("family", ["cloth", "respirator"])
def test_shared_mask_causes_fewer_false_matches_than_with_backbone(
    face_model, network, faces, family
):
    backbone_file = face_model / BACKBONE_WEIGHTS
    backbone = load_pretrained_backbone(network.design, FACE, backbone_file)
    is_impostor = ~torch.eye(40, dtype=bool)

    def compute_masked_fmr(method):
        """Return the FMR of masked pairs at the threshold for an FMR of 1% on clean pairs."""
        clean, masked = (
            encode_crops(method, crops) for crops in (faces, occlude_faces(family, faces))
        )
        # As in calibration, penalties do not lower the threshold.
        scores = method.scorer.compute_normalized_scores(clean, clean)
        threshold = scores[is_impostor].quantile(0.99)
        return (method.score(masked, masked)[is_impostor] > threshold).float().mean()

    backbone_fmr = compute_masked_fmr(backbone)
    assert backbone_fmr > 0.1
    assert compute_masked_fmr(network) < 0.3 * backbone_fmr


@torch.no_grad()
def test_mask_with_cap_and_sunglasses_is_too_occluded(network, faces):
    occluded = occlude_faces("cloth", faces)
    occluded.pixels[:, :48] = 30, 40, 90
    occluded.pixels[:, 50:78, 25:135] = 20
    assert network.scorer.gate.is_too_occluded(encode_crops(network, occluded)).float().mean() > 0.9
    assert not network.scorer.gate.is_too_occluded(encode_crops(network, faces)).any()


@torch.no_grad()
def test_undetected_occluder_fails_comparison_only_if_both_images_have_it(network, faces):
    occluded = faces[:16].map(np.copy)
    for rows, image in zip((slice(50), slice(84, 160)), load_sample_images().images, strict=True):
        occluded.pixels[:, rows] = cv2.resize(image, (160, 160))[rows]
    occluded.pixels[:, 50:78, 25:135] = 20
    clean, textured = encode_crops(network, faces[:16]), encode_crops(network, occluded)
    # Simulate a segmenter that detects none of the occluders.
    undetected = replace(textured, visible=torch.ones_like(textured.visible))
    assert network.score(undetected, undetected).isinf().float().mean() > 0.7
    assert network.score(undetected, clean).isfinite().all()
    assert network.score(clean, clean).isfinite().all()
