from dataclasses import replace

from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.stages import preprocess


def test_crop_cache_key_covers_modality_crop_size_and_package_files(tmp_path, monkeypatch):
    params = Params()
    keys = [preprocess.compute_crop_cache_key(params)]
    assert preprocess.compute_crop_cache_key(params.with_values({"train.steps": 1})) == keys[0]
    keys.append(
        preprocess.compute_crop_cache_key(params.with_values({"preprocess.modality": "iris"}))
    )
    monkeypatch.setattr(Params, "crop_spec", replace(params.crop_spec, width=112))
    keys.append(preprocess.compute_crop_cache_key(params))
    (tmp_path / "detector.onnx").write_text("weights")
    monkeypatch.setattr(preprocess, "CODE", [*preprocess.CODE, tmp_path])
    keys.append(preprocess.compute_crop_cache_key(params))
    assert len(set(keys)) == 4
