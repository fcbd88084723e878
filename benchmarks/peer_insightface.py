"""InsightFace's `FaceAnalysis` with its default settings: the oracle for the pretrained models."""

import os
import warnings
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from insightface.app import FaceAnalysis
from numpy.typing import NDArray

warnings.filterwarnings("ignore", module="insightface")


def load_insightface(pack_directory: Path) -> FaceAnalysis:
    """Load the detector and the recognizer in `pack_directory`, on one thread."""
    assert pack_directory.is_dir()  # InsightFace would download a pack of this name
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    analysis = FaceAnalysis(
        str(pack_directory),
        allowed_modules=["detection", "recognition"],
        providers=["CPUExecutionProvider"],
        sess_options=options,
    )
    analysis.prepare(ctx_id=0)
    return analysis


def embed_face(
    analysis: FaceAnalysis, pixels_HWC: NDArray[np.uint8], choice: str
) -> tuple[NDArray[np.float32] | None, int]:
    """Return the embedding of the "central" or "largest" face of RGB pixels, and the face count."""
    faces = analysis.get(np.ascontiguousarray(pixels_HWC[..., ::-1]))
    if not faces:
        return None, 0
    corners_N22 = np.array([face.bbox for face in faces]).reshape(-1, 2, 2)
    offsets_N2 = corners_N22.mean(1) - np.array(pixels_HWC.shape[1::-1]) / 2
    areas_N = np.diff(corners_N22, axis=1).prod((1, 2))
    index = np.hypot(*offsets_N2.T).argmin() if choice == "central" else areas_N.argmax()
    return faces[index].normed_embedding, len(faces)
