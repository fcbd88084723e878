"""The public facade: a loaded model with every operation on images."""

import ctypes
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from veilmatch.core.crop import Crop
from veilmatch.core.protocols import ReferenceScorer, ScoringEncoder, Threshold
from veilmatch.core.results import (
    Embedding,
    Enrolment,
    Explanation,
    Identification,
    IdentificationIterator,
    IdentificationList,
    Scorer,
    Verification,
)
from veilmatch.core.template import Template
from veilmatch.errors import (
    DataError,
    GalleryError,
    ModelMismatch,
    OutputError,
    SettingsError,
    UnusablePhoto,
)
from veilmatch.gallery.store import Gallery, GallerySnapshot, StoredReference, validate_subject_name
from veilmatch.inference.enrollment import Candidate, create_candidate, enroll_candidates
from veilmatch.inference.extractor import (
    Extraction,
    ExtractionFailure,
    PairChoice,
    TemplateExtractor,
    require_extraction,
)
from veilmatch.inference.identification import create_identifier
from veilmatch.inference.inputs import (
    ImageSources,
    expand_image_sources,
    get_source_path,
    list_labeled_images,
    track_source_files,
)
from veilmatch.inference.model_gallery import ModelGallery
from veilmatch.inference.onnx_backend import OnnxBackend
from veilmatch.inference.reenrollment import extract_stored_candidates
from veilmatch.inference.verification import verify_pair
from veilmatch.io.output import PathLike, open_output
from veilmatch.matching.thresholds import ThresholdTable
from veilmatch.model_folder import Model, has_torch_extra, require_torch
from veilmatch.preprocess.aligned import AlignedCropper
from veilmatch.preprocess.choose import Choice
from veilmatch.preprocess.crop import CropFinder
from veilmatch.preprocess.decode import ImageSource
from veilmatch.preprocess.extraction import Choices
from veilmatch.pretrained.versions import derive_version, find_version

if TYPE_CHECKING:
    from veilmatch.graph.dgr import Dgr

CUDA_DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"

log = logging.getLogger(__name__)


class Recognizer:
    """Verifies, enrolls and identifies faces or irises, depending on its model.

    An image is a path, a binary file object, the bytes of an image file, a PIL image, or a uint8
    RGB array. `photos` is one image, a directory, or an iterable of either. `face` selects among
    several faces or eyes: "largest", "central", a number from 1 at the left, or "dominant", which
    fails unless one is much more prominent than the others. Threads may share a recognizer.
    """

    def __init__(
        self,
        model: Model,
        encoder: ScoringEncoder,
        device: str = "cpu",
        show_progress: bool = False,
        aligned: bool = False,
    ) -> None:
        self.model = model
        self.encoder = encoder
        self.device = device
        self.show_progress = show_progress
        self.aligned = aligned
        self._versions: dict[int, Recognizer] = {}

    @classmethod
    def load(
        cls,
        folder: PathLike | None = None,
        device: object = None,
        *,
        show_progress: bool = False,
        exact: bool = False,
        aligned: bool = False,
        accept_license: bool = False,
    ) -> Self:
        """Load a model. Raises ModelError, or SettingsError for an unusable `device`.

        `folder` is a model directory or a catalog name. By default it is `$VEILMATCH_MODEL`, else
        `outputs/model` if that exists, else the default pretrained model. A catalog model's first
        use downloads it, and raises LicenseNotAccepted without `accept_license`. With `aligned`,
        every image is an aligned crop, and detection is skipped.

        `device` is "cpu" (onnxruntime) or a PyTorch GPU; by default, a GPU if one is usable. On a
        CPU, the model's 8-bit graph is used if it has one, unless `exact` requires float32.
        """
        device_name = _select_device(device)
        model = Model.open(folder, accept_license=accept_license)
        if model.config.demonstration:
            log.warning(
                "%s is a demonstration model. Do not use it for decisions about people.",
                model.directory,
            )
        encoder: ScoringEncoder
        if device_name == "cpu":
            encoder = OnnxBackend.load(model, exact=exact)
        else:
            from veilmatch.device import move_to_device, resolve_device
            from veilmatch.method import TorchBackend

            gpu = resolve_device(device_name)
            network = move_to_device(model.network, gpu)
            encoder = TorchBackend(network, gpu, uses_mixed_precision=False)
        return cls(model, encoder, device_name, show_progress, aligned)

    def __repr__(self) -> str:
        return f"<Recognizer for {str(self.model.directory)!r} on {self.device}>"

    @property
    def network(self) -> Dgr:
        """The model's PyTorch network, which needs the `torch` extra."""
        return self.model.network

    @property
    def calibration(self) -> ThresholdTable:
        """The model's thresholds. Raises ModelError if it has not been calibrated."""
        return self.model.calibration

    @cached_property
    def cropper(self) -> CropFinder:
        return AlignedCropper(self.model.crop_spec) if self.aligned else self.model.load_cropper()

    @cached_property
    def extractor(self) -> TemplateExtractor:
        return TemplateExtractor(self.cropper, self.encoder, self.model.scorer.gate)

    def verify(
        self,
        first: ImageSource,
        second: ImageSource,
        *,
        far: float | None = None,
        face: PairChoice = "dominant",
    ) -> Verification:
        """Compare two images at the FMR `far`. Raises UnusablePhoto or UnsupportedRate."""
        threshold = self.threshold(far)
        _require_single_choice(face)
        pair = self.extractor.extract_pair(first, second, face)
        return verify_pair(self.model.scorer, *pair, threshold)

    def enroll(
        self,
        gallery: Gallery | PathLike,
        photos: ImageSources,
        name: str | None = None,
        *,
        face: Choice = "dominant",
        force: bool = False,
    ) -> list[Enrolment]:
        """Add images of the subject `name`; without one, directories of subject directories.

        Raises GalleryError, ModelMismatch or DataError. An unusable image gets a failed result,
        and so does one that is almost certainly of another enrolled subject, unless `force` is set.
        """
        return list(self.iter_enroll(gallery, photos, name, face=face, force=force))

    def iter_enroll(
        self,
        gallery: Gallery | PathLike,
        photos: ImageSources,
        name: str | None = None,
        *,
        face: Choice = "dominant",
        force: bool = False,
    ) -> Iterator[Enrolment]:
        """`enroll` as an iterator, which stores nothing until it is consumed."""
        _require_single_choice(face)
        recognizer, model_gallery = self._open_gallery(gallery)
        model_gallery.check_file()
        if name is not None:
            candidates = recognizer._extract_candidates(
                repeat(validate_subject_name(name)), expand_image_sources(photos), face, force
            )
        else:
            candidates = recognizer._extract_directory_candidates(photos, face, force)
        return enroll_candidates(model_gallery, candidates)

    def reenroll(
        self, gallery: Gallery | PathLike, old_gallery: Gallery | PathLike, *, force: bool = False
    ) -> list[Enrolment]:
        """Add the references of `old_gallery`, which may be of any model, from their source files.

        A reference whose file is missing, changed or unrecorded gets a failed result.
        """
        return list(self.iter_reenroll(gallery, old_gallery, force=force))

    def iter_reenroll(
        self, gallery: Gallery | PathLike, old_gallery: Gallery | PathLike, *, force: bool = False
    ) -> Iterator[Enrolment]:
        """`reenroll` as an iterator, which stores nothing until it is consumed."""
        recognizer, model_gallery = self._open_gallery(gallery)
        old = old_gallery if isinstance(old_gallery, Gallery) else Gallery(old_gallery)
        model_gallery.check_file()
        references: Iterable[StoredReference] = old.read_stored_references()
        if not references:
            raise GalleryError(f"{old.path} is empty, so it has no references to enroll again.")
        if self.show_progress:
            from veilmatch.io.progress import track_progress

            references = track_progress(references, "Enrolling")
        candidates = extract_stored_candidates(
            recognizer.model, recognizer.extractor, references, force=force
        )
        return enroll_candidates(model_gallery, candidates)

    def identify(
        self,
        gallery: Gallery | PathLike,
        photos: ImageSources,
        *,
        fpir: float | None = None,
        scorer: Scorer | None = None,
        face: Choices = "all",
        top_k: int | None = None,
    ) -> list[Identification]:
        """Return a result for each face or eye, and a failed one for each image without any.

        `top_k` adds that many best-scoring subjects as `candidates`. The list has no truth value:
        test its items. Raises GalleryError, ModelMismatch or UnsupportedRate.
        """
        results = self.iter_identify(
            gallery, photos, fpir=fpir, scorer=scorer, face=face, top_k=top_k
        )
        return IdentificationList(results)

    def iter_identify(
        self,
        gallery: Gallery | PathLike,
        photos: ImageSources,
        *,
        fpir: float | None = None,
        scorer: Scorer | None = None,
        face: Choices = "all",
        top_k: int | None = None,
    ) -> Iterator[Identification]:
        """`identify` as an iterator, against the gallery as it is at this call."""
        recognizer, model_gallery = self._open_gallery(gallery)
        load_siamese = partial(_load_siamese_scorer, model_gallery)
        identifier = create_identifier(model_gallery, fpir, scorer, load_siamese, top_k)
        batches = recognizer._extract_batches(expand_image_sources(photos), face, "Identifying")
        return IdentificationIterator(identifier.identify_batches(batches))

    def embed(self, photo: ImageSource, *, face: Choice = "dominant") -> Template:
        """Return the template of one image, as a batch of one. Raises UnusablePhoto."""
        _require_single_choice(face)
        [[result]] = self.extractor.extract_batches([photo], face)
        return require_extraction(result).template

    def iter_embed(
        self, photos: ImageSources, *, face: Choices = "dominant"
    ) -> Iterator[Embedding]:
        """Yield an embedding for each selected face or eye, and a failure for each other image."""
        for batch in self._extract_batches(expand_image_sources(photos), face, "Embedding"):
            for result in batch:
                if isinstance(result, Extraction):
                    yield Embedding(**result.location, template=result.template)
                else:
                    yield Embedding(**result.location, failure=result.error)

    def embed_to_file(
        self,
        photos: ImageSources,
        file: PathLike,
        *,
        face: Choices = "dominant",
        force: bool = False,
    ) -> Counter[str]:
        """Write templates as Parquet, and return the numbers of "ok" and "failed" rows.

        Raises DataError if no image is usable, and OutputError if `file` exists and is not a
        template file, unless `force` is set.
        """
        from veilmatch.artifacts.template_file import is_template_file, write_templates

        sources, spec = expand_image_sources(photos), self.model.crop_spec
        inputs: list[object] = [*self.model.list_files()]
        if isinstance(sources, Sized):
            inputs += map(get_source_path, sources)
        else:
            sources = map(partial(_require_other_file, file), sources)
        with open_output(file, inputs, is_template_file, force=force) as temporary_path:
            blank = np.zeros((spec.height, spec.width, spec.channels), np.uint8)
            example = self.extractor.encode([Crop(blank, blank[..., 0] == 0, (0, 0, 0, 0))])
            counts = write_templates(temporary_path, self.iter_embed(sources, face=face), example)
            if not counts["ok"]:
                raise DataError(
                    f"No image has a usable {spec.subject}, so {os.fsdecode(file)} was not written."
                )
        return counts

    def score(self, probes: Template, gallery: Template) -> NDArray[np.float32]:
        """Return (probes, gallery) scores on the scale of `threshold`, with -inf for failures.

        Raises ModelMismatch for the templates of another model.
        """
        for templates in (probes, gallery):
            if templates.model_id != self.model.id:
                raise ModelMismatch(
                    f"These templates come from model {templates.model_id[:12]}, but "
                    f"{self.model.directory} is model {self.model.id[:12]}. Embed the images again."
                )
        return self.model.scorer.score(probes, gallery)

    def threshold(self, far: float | None = None) -> Threshold:
        """Return the `score` at which `verify` accepts a pair, and its target `rate`."""
        return self.calibration.get_pair_threshold(far)

    def explain(
        self,
        first: ImageSource,
        second: ImageSource,
        file: PathLike | None = None,
        *,
        far: float | None = None,
        face: PairChoice = "dominant",
        force: bool = False,
    ) -> Explanation:
        """`verify`, with a figure of each node's contribution, which is saved to `file` if given.

        Raises OutputError if `file` exists and is not an earlier figure, unless `force` is set.
        """
        from veilmatch.report.evidence import compute_evidence
        from veilmatch.report.explain import draw_match
        from veilmatch.report.figure_file import open_figure_output, save_figure

        _require_single_choice(face)
        threshold, model = self.threshold(far), self.model
        inputs = [get_source_path(first), get_source_path(second), *model.list_files()]
        with nullcontext() if file is None else open_figure_output(file, inputs, force) as path:
            one, other = self.extractor.extract_pair(first, second, face)
            verification = verify_pair(model.scorer, one, other, threshold)
            design, crops = model.config.design, (one.selected.crop, other.selected.crop)
            evidence = compute_evidence(design, model.crop_spec, one.template, other.template)
            evidence = replace(evidence, score=verification.score)
            labels = Path(one.label).name, Path(other.label).name
            figure = draw_match(evidence, crops, threshold, labels)
            if path:
                save_figure(figure, path)
        return Explanation(verification, figure)

    def evaluate(
        self,
        folder: PathLike,
        *,
        pairs: PathLike | None = None,
        occlude: float = 0,
        layout: str | None = None,
        max_photos: int | None = None,
        group_by: str | None = None,
        scores: PathLike | None = None,
        force: bool = False,
    ) -> dict[str, Any]:
        """Return error rates on a labeled directory, for the model and for its backbone alone.

        `group_by` names a column of a CSV manifest. `scores` is a Parquet file to write, with every
        compared pair; `force` lets it replace a file that is not such a result.
        """
        from veilmatch.evaluation.dataset import evaluate_dataset

        return evaluate_dataset(
            self.model,
            self.cropper,
            self.encoder,
            Path(folder).expanduser(),
            pairs=None if pairs is None else Path(pairs).expanduser(),
            occlude=occlude,
            layout=layout,
            max_images=max_photos,
            group_by=group_by,
            scores_file=scores,
            force=force,
        )

    def calibrate(
        self,
        photos: PathLike | None,
        output_directory: PathLike,
        *,
        dataset: str | None = None,
        layout: str | None = None,
        max_photos: int | None = None,
    ) -> ThresholdTable:
        """Write a copy of the model, with the same id and with thresholds from labeled `photos`.

        With `dataset="lfw"`, `photos` is a copy of LFW, or None to download it. Raises DataError,
        SettingsError or OutputError.
        """
        from veilmatch.evaluation.recalibration import calibrate_model

        return calibrate_model(
            self.model,
            self.cropper,
            photos,
            output_directory,
            dataset=dataset,
            layout=layout,
            max_images=max_photos,
        )

    def export(self, file: PathLike, *, force: bool = False) -> None:
        """Write the network as one ONNX file. It needs the `torch` extra; see `export_onnx`."""
        require_torch("Exporting")
        from veilmatch.export import export_onnx

        export_onnx(self.model, file, force=force)

    def _open_gallery(self, gallery: Gallery | PathLike) -> tuple[Recognizer, ModelGallery]:
        """Return the gallery, with the version of a pretrained model that it was enrolled with."""
        gallery, recognizer = gallery if isinstance(gallery, Gallery) else Gallery(gallery), self
        enrolled = gallery.read_model_identity() if self.model.is_imported else None
        is_other_model = enrolled is not None and enrolled.id != self.model.id
        if enrolled and is_other_model and (version := find_version(self.model, enrolled.id)):
            if version not in self._versions:
                self._versions[version] = Recognizer.load(
                    derive_version(self.model, version),
                    self.device,
                    show_progress=self.show_progress,
                    aligned=self.aligned,
                )
            recognizer = self._versions[version]
        return recognizer, ModelGallery(recognizer.model, gallery)

    def _extract_batches(
        self, sources: Iterable[ImageSource], face: Choices, description: str
    ) -> Iterator[list[Extraction | ExtractionFailure]]:
        if self.show_progress:
            from veilmatch.io.progress import track_progress

            sources = track_progress(sources, description)
        return self.extractor.extract_batches(sources, face)

    def _extract_candidates(
        self, names: Iterable[str], sources: Iterable[ImageSource], face: Choice, force: bool
    ) -> Iterator[Candidate]:
        sources, paths = track_source_files(sources)
        results = chain.from_iterable(self._extract_batches(sources, face, "Enrolling"))
        return map(
            partial(create_candidate, self.model, force=force), names, results, paths, strict=False
        )

    def _extract_directory_candidates(
        self, directories: ImageSources, face: Choice, force: bool
    ) -> Iterator[Candidate]:
        names, paths = [], []
        for name, path in list_labeled_images(directories):
            try:
                if name is None:
                    raise GalleryError("is not in a subject's subdirectory. Move it into one.")
                names.append(validate_subject_name(name))
                paths.append(path)
            except GalleryError as error:
                yield Candidate(str(path), None, UnusablePhoto(str(path), str(error)))
        yield from self._extract_candidates(names, paths, face, force)


def _select_device(device: object) -> str:
    """Return the device's name. PyTorch is imported only if a GPU is requested or may exist."""
    if str(device).partition(":")[0] == "cpu" or (device is None and not _may_have_gpu()):
        return "cpu"
    require_torch(f"The device {str(device)!r}")
    from veilmatch.device import resolve_device

    return str(resolve_device(None if device is None else str(device)))


def _may_have_gpu() -> bool:
    try:
        return has_torch_extra() and bool(ctypes.CDLL(CUDA_DRIVER))
    except OSError:
        return False


def _load_siamese_scorer(gallery: ModelGallery, snapshot: GallerySnapshot) -> ReferenceScorer:
    require_torch("The Siamese scorer")
    from veilmatch.openset.gallery_scorer import load_gallery_scorer

    vectors_GD = gallery.get_templates(snapshot).unrotated_vector
    return load_gallery_scorer(gallery.model, gallery.gallery, snapshot, vectors_GD)


def _require_other_file(output: PathLike, source: ImageSource) -> ImageSource:
    """Return `source` unless it is `output`. The inputs of an iterator are not known in advance."""
    with suppress(OSError, ValueError):
        if (path := get_source_path(source)) and Path(output).expanduser().samefile(path):
            raise OutputError(f"{output} is one of the inputs. Name another file to write.")
    return source


def _require_single_choice(face: object) -> None:
    if "all" in (face if isinstance(face, tuple) else [face]):
        raise SettingsError("This takes one face per image: choose largest, central or a number.")
