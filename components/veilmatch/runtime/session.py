"""onnxruntime sessions on the CPU, with telemetry disabled."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this on import

import onnxruntime

onnxruntime.disable_telemetry_events()


class OnnxSession:
    """An ONNX graph with one input. It runs on the calling thread, and threads may share it."""

    def __init__(self, graph: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # errors only
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # it would cache a plan for every input shape
        self._graph = graph
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._input_name = self._session.get_inputs()[0].name
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Return the graph's outputs for `values`, in the order of `output_names`."""
        return self._session.run(None, {self._input_name: values})

    def __reduce__(self) -> tuple[type[OnnxSession], tuple[Path | bytes]]:
        return OnnxSession, (self._graph,)
