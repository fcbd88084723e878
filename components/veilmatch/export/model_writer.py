"""Writes a model directory in the current format."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from veilmatch.artifacts import model_config as files
from veilmatch.artifacts.model_config import ModelSettings, PreprocessingConfig
from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.artifacts.model_files import write_config, write_files
from veilmatch.backbones.base import Backbone
from veilmatch.backbones.weights import save_weights
from veilmatch.core.batch import to_numpy
from veilmatch.export.graphs import (
    BackboneOutputs,
    TemplateOutputs,
    export_graph,
    serialize_graph,
    suppress_exporter_warnings,
    verify_graph,
)
from veilmatch.export.quantization import CALIBRATION_INPUT_COUNT, quantize_graph
from veilmatch.export.synthetic_crops import create_synthetic_crops
from veilmatch.graph.dgr import Dgr
from veilmatch.inference.onnx_backend import OnnxBackend
from veilmatch.matching.normalization import AdaptiveScoreNormalizer
from veilmatch.preprocess.crop import Cropper
from veilmatch.runtime.session import OnnxSession

type Calibrator = Callable[[OnnxBackend], Mapping[str, bytes]]
"""Given the graph that will be served, returns the calibration files by name."""


def write_model(
    directory: Path,
    cropper: Cropper,
    network: Dgr,
    backbone: Backbone,
    calibrate: Calibrator,
    **settings: object,
) -> ModelDirectory:
    """Write `network`, and `backbone` as the baseline of `evaluate`. Both are moved to the CPU.

    `settings` are the remaining fields of `ModelSettings`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    (directory / files.CONFIG).unlink(missing_ok=True)
    weights = {
        files.ENCODER_WEIGHTS: network.cpu().eval().encoder,
        files.COHORT: network.cohort,
        files.BACKBONE_WEIGHTS: backbone.cpu().eval(),
    }
    for name, module in weights.items():
        save_weights(module, directory / name)
    names = list(weights)

    def write_file(name: str, content: Path | bytes) -> None:
        write_files(directory, {name: content})
        names.append(name)

    for name, graph in cropper.graphs.items():
        write_file(files.get_detector_file_name(name), graph)
    for name, graph in _export_graphs(network, backbone):
        write_file(name, graph)
    session = OnnxSession(directory / files.select_encoder_graph(names))
    cohort = {name: to_numpy(values) for name, values in network.cohort.named_buffers()}
    normalizer = AdaptiveScoreNormalizer(network.scorer.matcher, **cohort)
    for name, content in calibrate(OnnxBackend(session, normalizer, network.scorer)).items():
        write_file(name, content)

    preprocessing = PreprocessingConfig(
        detector=cropper.detector_name, aligner=cropper.aligner_name, crop=network.crop_spec
    )
    settings |= {"preprocessing": preprocessing, "design": network.design}
    settings |= {"modality": cropper.crop_spec.subject, "gate": network.scorer.gate.limits}
    write_config(directory, ModelSettings.model_validate(settings).model_dump(mode="json"), names)
    return ModelDirectory.read(directory)


def _export_graphs(network: Dgr, backbone: Backbone) -> Iterator[tuple[str, bytes]]:
    """Yield graphs that take one uint8 crop."""
    crop_spec = network.crop_spec
    batches = list(create_synthetic_crops(crop_spec, 3)[:, None])
    modules: dict[str, TemplateOutputs | BackboneOutputs] = {
        files.BACKBONE_GRAPH: BackboneOutputs(backbone),
        files.ENCODER_GRAPH: TemplateOutputs(network.encoder, crop_spec),
    }
    for name, module in modules.items():
        graph = export_graph(module, batches[0], module.output_names)
        verify_graph(content := serialize_graph(graph), module, batches)
        yield name, content
    if backbone.supports_int8:
        with suppress_exporter_warnings():
            crops_BHWC = create_synthetic_crops(crop_spec, CALIBRATION_INPUT_COUNT)
            quantized = quantize_graph(graph, crops_BHWC)
        if quantized is not None:
            yield files.QUANTIZED_ENCODER_GRAPH, serialize_graph(quantized)
