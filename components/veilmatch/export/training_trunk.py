"""An 8-bit copy of a frozen trunk, for training steps on a CPU without bfloat16."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from veilmatch.backbones.base import Backbone
from veilmatch.device import supports_bfloat16
from veilmatch.export.graphs import export_graph, suppress_exporter_warnings
from veilmatch.export.quantization import CALIBRATION_INPUT_COUNT, quantize_graph
from veilmatch.export.synthetic_crops import create_synthetic_crops
from veilmatch.inference.onnx_backend import run_graph
from veilmatch.runtime.session import OnnxSession


def quantize_trunk(backbone: Backbone) -> Callable[[Tensor], Tensor] | None:
    """Return a replacement for `backbone.trunk`, or None if it would be slower or inaccurate."""
    if not backbone.supports_int8 or supports_bfloat16("cpu"):
        return None
    crops_BHWC = create_synthetic_crops(backbone.crop_spec, CALIBRATION_INPUT_COUNT)
    inputs_BCHW = np.ascontiguousarray(crops_BHWC.transpose(0, 3, 1, 2), np.float32)
    with suppress_exporter_warnings():
        graph = quantize_graph(export_graph(backbone.trunk, inputs_BCHW[:1], ["map"]), inputs_BCHW)
    if graph is None:
        return None
    session = OnnxSession(graph.SerializeToString())
    return lambda pixels_BCHW: torch.from_numpy(run_graph(session, pixels_BCHW.numpy())["map"])
