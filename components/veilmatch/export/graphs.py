"""Converts PyTorch modules to ONNX graphs with `torch.onnx.export`. Axes: B, H, W, C of crops."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxscript import ir
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.nn import functional as F

from veilmatch.core.crop import CropSpec
from veilmatch.errors import ModelError
from veilmatch.export.synthetic_crops import create_synthetic_crops
from veilmatch.runtime.session import OnnxSession

INPUT_NAME = "crops"
OPSET = 20
TOLERANCE = 1e-3


class TemplateOutputs(nn.Module):
    """Returns the non-empty fields of a network's templates as a tuple."""

    def __init__(self, network: nn.Module, crop_spec: CropSpec) -> None:
        super().__init__()
        self.network = network.eval()
        with torch.no_grad():
            example = network(torch.tensor(create_synthetic_crops(crop_spec, 1)))
        fields = example.get_arrays().items()
        self.output_names = [n for n, value in fields if n != "cohort_stats" or value.numel()]

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        templates = self.network(crops)
        parts = [getattr(templates, name) for name in self.output_names]
        # ONNX cannot infer the shape of a reshaped empty tensor, as in a model without nodes.
        return tuple(torch.zeros(part.shape) if 0 in part.shape[1:] else part for part in parts)


class BackboneOutputs(nn.Module):
    """Returns a backbone's L2-normalized embedding of uint8 crops."""

    output_names = ("embedding",)

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, crops: Tensor) -> tuple[Tensor]:
        return (F.normalize(self.backbone(crops.permute(0, 3, 1, 2).float()), dim=-1),)


def export_graph(
    module: nn.Module, example: NDArray[Any], output_names: Sequence[str], *, batched: bool = False
) -> onnx.ModelProto:
    """Export a CPU module whose input is shaped like `example`; with `batched`, of any length."""
    with suppress_exporter_warnings(), torch.no_grad():
        program = torch.onnx.export(
            module.eval(),
            (torch.tensor(example),),
            input_names=[INPUT_NAME],
            output_names=list(output_names),
            dynamic_shapes=({0: "images"},) if batched else None,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def serialize_graph(graph: onnx.ModelProto) -> bytes:
    """Serialize without the exporter's metadata, whose stack traces contain local paths."""
    model = ir.from_proto(graph)
    ClearMetadataAndDocStringPass()(model)
    return ir.to_proto(model).SerializeToString()


@torch.no_grad()
def verify_graph(graph: bytes, module: nn.Module, batches: Sequence[NDArray[Any]]) -> None:
    """Raise ModelError unless each output is within `TOLERANCE` of the module's on `batches`."""
    session = OnnxSession(graph)
    for batch in batches:
        outputs = session.output_names, session.run(batch), module(torch.tensor(batch))
        for name, actual, expected in zip(*outputs, strict=True):
            if actual.shape != expected.shape or not np.allclose(actual, expected, 0, TOLERANCE):
                raise ModelError(
                    f"The ONNX export failed: in onnxruntime, `{name}` differs from PyTorch's by "
                    f"more than {TOLERANCE:g}. Upgrade torch, onnxscript and onnxruntime."
                )


@contextmanager
def suppress_exporter_warnings() -> Iterator[None]:
    """The exporter warns about its own internals, on which a user cannot act."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
