"""Compares an imported pack with InsightFace from the same image files, and tests its thresholds.

    python -m benchmarks.pretrained DATA PACK

DATA contains lfw/, mfr2/ and rof/. PACK is a directory with SCRFD and a recognizer.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchmarks.peer_insightface import embed_face, load_insightface
from benchmarks.stated_rates import SUBJECTS_ALSO_IN_LFW, print_row
from veilmatch import NoSubjectFound, Recognizer, Template, import_model
from veilmatch.core.crop import CropBatch
from veilmatch.data.manifest import LocalDataset, build_manifest
from veilmatch.data.selection import sample_images
from veilmatch.data.settings import DataSettings, SplitSettings
from veilmatch.evaluation.bootstrap import LabeledScores, bootstrap_rates, compute_interval
from veilmatch.evaluation.roc import Roc, format_rate_key
from veilmatch.io.progress import track_progress
from veilmatch.preprocess.choose import choose
from veilmatch.preprocess.decode import read_photo

RATES = (0.01, 0.001, 0.0001)
# Halves of the face in an LFW image, extended beyond the face: top, bottom, left and right.
BANDS = np.s_[55:130, 60:190], np.s_[130:205, 60:190], np.s_[55:205, 60:125], np.s_[55:205, 125:190]

type Embedder = Callable[[NDArray[np.uint8], str], tuple[Any, int]]
"""Returns a template, or None if there is no face, and the number of faces."""


@dataclass(frozen=True)
class Images:
    files: tuple[Path, ...]
    choice: str = "largest"
    is_occluded: bool = False

    def iter_pixels(self) -> Iterator[NDArray[np.uint8]]:
        for file in track_progress(self.files, "Images"):
            pixels = read_photo(file).pixels.copy()
            if self.is_occluded:
                rng = np.random.default_rng(zlib.crc32(file.name.encode()))
                band = pixels[BANDS[rng.integers(len(BANDS))]]
                band[:] = rng.integers(0, 256, band.shape)
            yield pixels


class Method:
    """Embeds each set of images once. An image without a face fails all of its comparisons."""

    def __init__(self, embed: Embedder, compare: Callable[..., NDArray[np.float32]]) -> None:
        self.embed, self.compare = embed, compare
        self.results: dict[Images, tuple[list[Any], NDArray[np.int64]]] = {}

    def encode(self, images: Images) -> tuple[list[Any], NDArray[np.int64]]:
        """Return the templates of the images with a face, and the number of faces in each image."""
        if images not in self.results:
            rows = [self.embed(pixels, images.choice) for pixels in images.iter_pixels()]
            templates = [template for template, count in rows if count]
            self.results[images] = templates, np.array([count for _, count in rows])
        return self.results[images]

    def score(self, probes: Images, references: Images) -> LabeledScores:
        (first, counts_Q), (second, counts_G) = self.encode(probes), self.encode(references)
        scores_QG = np.full((len(counts_Q), len(counts_G)), -np.inf, np.float32)
        scores_QG[np.ix_(counts_Q > 0, counts_G > 0)] = self.compare(first, second)
        names = [file.parent.name for file in (*probes.files, *references.files)]
        subjects = np.unique(names, return_inverse=True)[1]
        is_compared_QG = np.ones_like(scores_QG, bool)
        if probes.files == references.files:
            is_compared_QG = np.triu(is_compared_QG, 1)
        pairs = subjects[np.argwhere(is_compared_QG) + np.array([0, len(probes.files)])]
        scores, is_genuine = scores_QG[is_compared_QG], pairs[:, 0] == pairs[:, 1]
        return LabeledScores(
            genuine=scores[is_genuine],
            genuine_subjects=pairs[is_genuine, 0],
            impostor=scores[~is_genuine],
            impostor_subjects=pairs[~is_genuine],
            subject_count=subjects.max() + 1,
        )


def embed_with_veilmatch(
    recognizer: Recognizer, pixels: NDArray[np.uint8], choice: str
) -> tuple[Template | None, int]:
    try:
        crops = recognizer.cropper.find(image := read_photo(pixels))
    except NoSubjectFound:
        return None, 0
    batch = CropBatch.stack([choose(crops, image, choice)])
    template = recognizer.encoder.encode(batch)
    return template, len(crops)


def create_method(recognizer: Recognizer) -> Method:
    embed = partial(embed_with_veilmatch, recognizer)
    return Method(embed, lambda *sides: recognizer.score(*map(Template.join, sides)))


def list_lfw_test_images(root: Path, image_count: int) -> Images:
    manifest = build_manifest(DataSettings(layout="lfw"), SplitSettings(), LocalDataset(root))
    images = manifest.photos.filter(pc.field("split") == "test")
    identities, rows = images["identity"].to_numpy(), np.arange(len(images))
    rows = sample_images(identities, rows, total=image_count, per_identity=3, min_images=2)
    return Images(tuple(map(Path, images["file"].take(rows).to_pylist())), "central")


def print_accuracy(ours: Method, peer: Method, tests: dict[str, tuple[Images, Images]]) -> None:
    print_row("Test", "FMR", "veilmatch", "InsightFace", "Difference (95% interval)")
    for name, pair in tests.items():
        scores = [method.score(*pair) for method in (ours, peer)]
        rocs = [Roc.from_scores(genuine=each.genuine, impostor=each.impostor) for each in scores]
        first, second = (bootstrap_rates(each, RATES[:2]) for each in scores)
        for rate, key in zip(RATES[:2], map(format_rate_key, RATES), strict=False):
            tprs = [100 * roc.get_tpr(rate) for roc in rocs]
            low, high = compute_interval(100 * (first[key] - second[key]))
            difference = f"{tprs[0] - tprs[1]:+.1f} ({low:+.1f} to {high:+.1f})"
            print_row(name, f"{rate * 100:g}%", *(f"{tpr:.1f}" for tpr in tprs), difference)


def print_detections(ours: Method, peer: Method, sets: dict[str, list[Images]]) -> None:
    print_row("Set", "Images", "With a face: veilmatch", "InsightFace", "Faces", "InsightFace")
    for name, parts in sets.items():
        counts = [np.hstack([method.encode(each)[1] for each in parts]) for method in (ours, peer)]
        print_row(name, len(counts[0]), *map(np.count_nonzero, counts), *map(np.sum, counts))


def print_thresholds(recognizer: Recognizer, rows: dict[str, tuple[Method, Images]]) -> None:
    print_row("Observed FMR and FNMR", *(f"At {rate * 100:g}%" for rate in RATES))
    for name, (method, images) in rows.items():
        scores = method.score(images, images)
        impostor = scores.impostor[scores.impostor > -np.inf]
        cells = (
            f"{(impostor >= threshold).mean():.4%}, {(scores.genuine < threshold).mean():.1%}"
            for threshold in (recognizer.threshold(rate).score for rate in RATES)
        )
        print_row(name, *cells)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("pack", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--lfw-images", default=600, show_default=True, help="The sample of folds 6-10.")
def main(data: Path, pack: Path, lfw_images: int) -> None:
    lfw = list_lfw_test_images(data / "lfw", lfw_images)
    occluded_lfw = replace(lfw, is_occluded=True)
    files = sorted(data.glob("mfr2/*/*.png"))
    mfr2 = Images(tuple(file for file in files if file.parent.name not in SUBJECTS_ALSO_IN_LFW))
    rof = {
        condition: Images(tuple(sorted(data.glob(f"rof/*/{condition}-*"))))
        for condition in ("neutral", "masked", "sunglasses")
    }
    tests = {
        "LFW": (lfw, lfw),
        "LFW, probe half occluded": (occluded_lfw, lfw),
        "MFR2": (mfr2, mfr2),
    }
    tests |= {f"ROF, {condition}": (images, rof["neutral"]) for condition, images in rof.items()}
    peer = Method(partial(embed_face, load_insightface(pack)), np.inner)
    with TemporaryDirectory() as directory:
        scrfd, mtcnn = (
            Recognizer.load(
                import_model(pack, Path(directory, name), detector=name).directory, "cpu"
            )
            for name in ("scrfd", "mtcnn")
        )
        ours, with_mtcnn = create_method(scrfd), create_method(mtcnn)
        print_accuracy(ours, peer, tests)
        sets = {
            "LFW": [lfw],
            "Occluded LFW": [occluded_lfw],
            "MFR2": [mfr2],
            "ROF": [*rof.values()],
        }
        print_detections(ours, peer, sets)
        rows = {"LFW, SCRFD": (ours, lfw), "LFW, MTCNN": (with_mtcnn, lfw)}
        print_thresholds(scrfd, rows)


if __name__ == "__main__":
    main()
