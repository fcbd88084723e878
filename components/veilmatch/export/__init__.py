"""ONNX export and quantization. `export_onnx` writes one file for other runtimes."""

import json
from pathlib import Path

import onnx

from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.export.graphs import TemplateOutputs, export_graph, serialize_graph, verify_graph
from veilmatch.export.synthetic_crops import create_synthetic_crops
from veilmatch.graph.loading import load_network
from veilmatch.io.output import PathLike, open_output


def export_onnx(model: ModelDirectory, file: PathLike, *, force: bool = False) -> None:
    """Write the float32 encoder with its cohort, for any batch size, and its scoring metadata.

    Raises OutputError if `file` exists and is not an earlier export, unless `force` is set, and
    ModelError if onnxruntime's templates differ from PyTorch's. `file` is then unchanged.
    """
    with open_output(file, model.list_files(), _is_export, force=force) as temporary_path:
        module = TemplateOutputs(load_network(model), model.crop_spec)
        crops_BHWC = create_synthetic_crops(model.crop_spec, 3)
        graph = export_graph(module, crops_BHWC[:2], module.output_names, batched=True)
        onnx.helper.set_model_props(graph, _get_metadata(model))
        verify_graph(content := serialize_graph(graph), module, [crops_BHWC[:1], crops_BHWC])
        temporary_path.write_bytes(content)


def _get_metadata(model: ModelDirectory) -> dict[str, str]:
    crop_spec, matcher = model.crop_spec, model.scorer.matcher
    scoring = matcher.settings.model_dump(include={"global_weight", "structure_weight", "dynamic"})
    scoring |= model.config.gate.model_dump() | {"radius": matcher.radius, "wraps": matcher.wraps}
    metadata = {
        "model_id": model.id,
        "modality": model.config.modality,
        "crop": json.dumps({n: getattr(crop_spec, n) for n in ("height", "width", "channels")}),
        "scoring": json.dumps(scoring),
    }
    if model.is_calibrated:
        metadata["calibration"] = model.calibration.model_dump_json(
            include={"rates", "thresholds", "mask_correction"}, exclude_none=True
        )
    return metadata


def _is_export(file: Path) -> bool:
    try:
        metadata = onnx.load(file, "protobuf", load_external_data=False).metadata_props
    except Exception:  # protobuf has its own errors for other formats
        return False
    return {"model_id", "scoring"} <= {entry.key for entry in metadata}
