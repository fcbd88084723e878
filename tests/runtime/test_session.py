"""onnxruntime sessions."""

import pickle

import numpy as np
import onnx.parser

from veilmatch.runtime.session import OnnxSession

GRAPH_TEXT = """
<ir_version: 10, opset_import: ["": 20]>
signs (float[N] values) => (float[N] negated, float[N] absolute) {
    negated = Neg(values)
    absolute = Abs(values)
}
"""


def test_unpickled_session_returns_outputs_in_order():
    graph = onnx.parser.parse_model(GRAPH_TEXT).SerializeToString()
    session = pickle.loads(pickle.dumps(OnnxSession(graph)))
    assert session.output_names == ["negated", "absolute"]
    np.testing.assert_array_equal(session.run(np.float32([1, -2])), [[-1, 2], [1, 2]])
