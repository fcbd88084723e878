from dataclasses import replace
from unittest.mock import Mock

import pytest

import factories
from veilmatch.training import segmenter
from veilmatch.training.settings import VisibilitySettings


@pytest.mark.parametrize("wraps", [False, True])
@pytest.mark.parametrize(
    ("subject", "expected"),
    [("face", {"generate_textures", "add_accessories"}), ("iris", {"add_streaks"})],
)
def test_modality_selects_extra_occluders(tmp_path, monkeypatch, subject, wraps, expected):
    monkeypatch.setattr(segmenter, "TEXTURE_COUNT", 2)
    names = "generate_textures", "add_accessories", "add_streaks"
    for name in names:
        monkeypatch.setattr(segmenter, name, Mock(wraps=getattr(segmenter, name)))
    crop_spec = replace(factories.CROP_SPEC, subject=subject, wraps=wraps)
    store, settings = factories.create_store(tmp_path), VisibilitySettings(steps=1)
    segmenter.train_segmenter(store, crop_spec, settings, 0, factories.CPU)
    assert {name for name in names if getattr(segmenter, name).called} == expected
