"""Composes a face detector and an aligner into a `Cropper`."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from veilmatch.core.crop import Crop, CropSpec, Photo
from veilmatch.errors import NoSubjectFound, UnusablePhoto, WeightsError
from veilmatch.preprocess.aligners import Aligner, align_for_arcface, align_for_facenet
from veilmatch.preprocess.choose import compute_box_area
from veilmatch.preprocess.crop import ARCFACE, FACE, Cropper, Graphs
from veilmatch.preprocess.detectors import mtcnn, scrfd
from veilmatch.preprocess.detectors.base import MIN_FACE_SIZE, Detection, Detector
from veilmatch.preprocess.detectors.rotation import UprightFaces, detect_upright_faces
from veilmatch.runtime.threads import map_in_threads

DETECTORS: dict[str, Callable[[Graphs], Detector]] = {
    "mtcnn": mtcnn.MtcnnDetector,
    "scrfd": scrfd.ScrfdDetector,
}
ALIGNERS: dict[str, Aligner] = {"facenet": align_for_facenet, "arcface": align_for_arcface}
# ArcFace networks are trained with black beyond the image; a replicated border costs accuracy.
BLACK_BORDER_ALIGNERS = {"arcface"}


class FaceCropper(Cropper):
    """Detects faces with MTCNN or SCRFD, and warps each to FaceNet's or ArcFace's alignment."""

    graph_names: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "mtcnn": mtcnn.GRAPH_NAMES,
        "scrfd": scrfd.GRAPH_NAMES,
    }
    crop_specs: ClassVar[Mapping[str, CropSpec]] = {"facenet": FACE, "arcface": ARCFACE}

    def __init__(
        self, graphs: Graphs | None = None, detector: str | None = None, aligner: str | None = None
    ) -> None:
        super().__init__(graphs, detector, aligner)
        self.detector = DETECTORS[self.detector_name](self.graphs)
        self.aligner = ALIGNERS[self.aligner_name]

    def build_graphs(self) -> Graphs:
        from veilmatch.preprocess.detectors.mtcnn_graphs import build_mtcnn_graphs

        if self.detector_name != "mtcnn":
            raise WeightsError(
                f"The {self.detector_name} detector needs its ONNX file in `graphs`."
            )
        return build_mtcnn_graphs()

    def find(self, photo: Photo) -> list[Crop]:
        height, width = photo.pixels.shape[:2]
        if min(width, height) < MIN_FACE_SIZE:
            raise NoSubjectFound(
                photo.label,
                f"is {width} × {height} pixels, too small to contain a face. "
                f"Use an image in which the face is at least {MIN_FACE_SIZE} pixels wide.",
            )
        detected = detect_upright_faces(self.detector, photo.pixels)
        if not detected.faces:
            raise NoSubjectFound(
                photo.label, "no face found. Use an image of a face with both eyes visible."
            )
        crops = [self._crop_face(detected, face, photo.scale) for face in detected.faces]
        return sorted(crops, key=compute_box_area, reverse=True)

    def find_all(self, photos: Sequence[Photo]) -> list[list[Crop] | UnusablePhoto]:
        return map_in_threads(self._try_find, photos)

    def _crop_face(self, detected: UprightFaces, face: Detection, scale: float) -> Crop:
        pixels, valid = detected.image.warp_crop(self.aligner(face), self.crop_spec.width)
        if self.aligner_name in BLACK_BORDER_ALIGNERS:
            pixels *= valid[..., None]
        left, top, right, bottom = (edge * scale for edge in detected.get_original_box(face))
        return Crop(pixels, valid, (left, top, right, bottom), face.confidence)
