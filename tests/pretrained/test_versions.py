"""A gallery keeps working with the version of the default model that it was enrolled with."""

import pytest

from veilmatch import ModelError, Recognizer, import_model

# Of the test pack, as it was released with each version.
VERSION_1_ID = "382c340de5dad95e2ee3820e0bfa86cf131f95711d010bce29fffbb28200cf9c"
VERSION_2_ID = "20d92890ddaca053de9df57b62613888f55df6a6d2808740fbf7d8cfd328324a"


@pytest.mark.parametrize("cached_version", [1, 2])
def test_gallery_of_version_1_opens_with_any_cache(
    insightface_pack, lfw_path, tmp_path, monkeypatch, cached_version
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    import_model(insightface_pack, version=cached_version)
    old, new = (Recognizer.load(name, "cpu") for name in ("buffalo_sc@1", "buffalo_sc"))
    assert (old.model.id, new.model.id) == (VERSION_1_ID, VERSION_2_ID)
    gallery, probes = (
        tmp_path / "old.gallery",
        [lfw_path(n, 2) for n in ("Tom_Ridge", "Tony_Blair")],
    )
    old.enroll(gallery, lfw_path("Tom_Ridge", 1), "Tom")
    assert new.enroll(gallery, lfw_path("Tony_Blair", 1), "Tony")[0].status == "added"
    results = new.identify(gallery, probes, face="central")
    assert [result.name for result in results] == ["Tom", "Tony"]
    assert results == old.identify(gallery, probes, face="central")
    new.reenroll(tmp_path / "new.gallery", gallery)
    assert new.identify(tmp_path / "new.gallery", probes[0], face="central")[0].quality > 0.8
    with pytest.raises(ModelError, match="from 1 to 2; got 9"):
        Recognizer.load("buffalo_sc@9")
