"""Tests a model's stated error rates on test subjects, when both images have the same defect.

    python -m benchmarks.stated_rates DATA [--model NAME_OR_DIRECTORY]

DATA contains lfw/, mfr2/ and rof/ for a face model, and iitd/ for an iris model. Conditions are
drawn on whole images, before detection.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import click
import numpy as np
import pyarrow.compute as pc

from veilmatch import Recognizer, Template
from veilmatch.core.config import GateLimits
from veilmatch.data.manifest import LocalDataset, build_manifest
from veilmatch.data.selection import sample_images
from veilmatch.data.settings import DataSettings, SplitSettings
from veilmatch.evaluation.condition_rates import (
    EncodedImages,
    apply_condition,
    list_conditions,
    measure_condition,
)
from veilmatch.evaluation.face_frame import Condition, Frame, Pixels
from veilmatch.evaluation.held_out_conditions import HELD_OUT_CONDITIONS
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.preprocess.decode import read_photo

FRAMES = {"face": Frame(60, 55, 130), "iris": Frame(95, 55, 130)}
PRINTED_SUBJECT = "Tom_Hanks"
SUBJECTS_ALSO_IN_LFW = ("BenAffleck", "ImranKhan", "JoeBiden")
LOW_RATES = (1e-4, 1e-5, 1e-6)


def list_test_images(data: Path, modality: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the files and identities of LFW's folds 6-10, or of IITD's subjects 91-180."""
    layout, splits = "lfw", SplitSettings()
    if modality == "iris":
        layout, splits = "iitd", SplitSettings(test_subjects=(91, 180))
    images = build_manifest(DataSettings(layout=layout), splits, LocalDataset(data / layout)).photos
    images = images.filter((pc.field("split") == "test") & (pc.field("subject") != PRINTED_SUBJECT))
    return images["file"].to_numpy(), images["identity"].to_numpy()


def encode_images(
    recognizer: Recognizer,
    files: Sequence[str | Path],
    choice: str = "central",
    condition: Condition | None = None,
) -> EncodedImages:
    def read_pixels(file: str | Path) -> Pixels:
        pixels, frame = read_photo(file).pixels, FRAMES[recognizer.model.config.modality]
        return apply_condition(condition, pixels, frame, Path(file).name) if condition else pixels

    results = [
        result.template
        for batch in batched(files, 256, strict=False)
        for result in recognizer.iter_embed([*map(read_pixels, batch)], face=choice)
    ]
    found = [template for template in results if template]
    is_found = np.array([template is not None for template in results])
    return EncodedImages(Template.join(found) if found else None, is_found)


def print_row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def format_percent(value: float | None, digits: int = 2) -> str:
    return "n/a" if value is None else f"{100 * value:.{digits}f}"


def print_condition(
    recognizer: Recognizer,
    name: str,
    degraded: EncodedImages,
    clean: EncodedImages,
    labels: np.ndarray,
) -> None:
    """Print one row. "Plain" is the score without penalty or gate, at the same threshold."""
    model = recognizer.model
    metrics = measure_condition(model, degraded, clean, labels)
    loose, strict = metrics["rates"].values()
    plain = TemplateScorer.from_config(model.config.design, model.crop_spec, GateLimits()).score
    is_same, threshold = labels[:, None] == labels, recognizer.threshold(0.001).score
    plain_fmr = np.mean(degraded.score(degraded, plain)[~is_same] >= threshold)
    is_mate = is_same & ~np.eye(len(labels), dtype=bool)
    plain_one_clean = np.mean(degraded.score(clean, plain)[is_mate] >= threshold)
    print_row(
        name + "*" * (name in HELD_OUT_CONDITIONS),
        *map(format_percent, (loose["fmr"], strict["fmr"], plain_fmr, metrics["fpir"])),
        format_percent(metrics["failed"]),
        *(
            format_percent(value, 0)
            for value in (
                metrics["enrollments_rejected"],
                strict["genuine_accepted"],
                strict["genuine_accepted_one_clean"],
                plain_one_clean,
            )
        ),
    )


def print_large_gallery(recognizer: Recognizer, images: EncodedImages, labels: np.ndarray) -> None:
    """Search each subject among all others, and test the tail model on the same pairs."""
    scores = images.score(images, recognizer.score)
    impostor = np.where(labels[:, None] == labels, -np.inf, scores)
    threshold = recognizer.calibration.get_search_threshold(len(labels))
    fpir = np.mean(impostor.max(1) >= threshold.score)
    click.echo(f"FPIR among {len(labels):,} subjects: {fpir:.2%}, at a stated {threshold.rate:.0%}")
    click.echo(f"Failed pairs: {np.mean(scores == -np.inf):.3%}")
    decided = impostor[np.triu(impostor > -np.inf)]
    for rate in LOW_RATES:
        count = np.count_nonzero(decided >= recognizer.calibration.interpolate_threshold(rate))
        click.echo(f"False matches at {rate:g}: {count}, of {rate * len(decided):.1f} stated")


def print_real_sets(recognizer: Recognizer, data: Path) -> None:
    mfr2 = [
        f for f in sorted(data.glob("mfr2/*/*.png")) if f.parent.name not in SUBJECTS_ALSO_IN_LFW
    ]
    sets = {"MFR2": mfr2} | {
        f"ROF {condition}": sorted(data.glob(f"rof/*/{condition}-*"))
        for condition in ("neutral", "masked", "sunglasses")
    }
    for name, files in sets.items():
        images = encode_images(recognizer, files, "largest")
        print_condition(recognizer, name, images, images, np.array([f.parent.name for f in files]))


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", help="A pretrained model or a model directory.")
@click.option("--images", default=240, show_default=True, help="The sample for each condition.")
@click.option("--conditions-only", is_flag=True, help="Omit the real sets and the large gallery.")
def main(data: Path, model: str | None, images: int, conditions_only: bool) -> None:
    recognizer = Recognizer.load(model, "cpu")
    modality = recognizer.model.config.modality
    files, identities = list_test_images(data, modality)
    sample: Callable[..., np.ndarray] = partial(sample_images, identities, np.arange(len(files)))
    rows = sample(total=images, per_identity=2, min_images=2)
    printed = read_photo(next(data.glob(f"lfw/*/{PRINTED_SUBJECT}/*_0001.jpg"), files[0])).pixels
    print_row(
        "Both images (* held out)",
        *("FMR at 1%", "FMR at 0.1%", "Plain", "FPIR at 1%", "Failed", "Not enrolled"),
        *("Genuine", "With one clean", "Plain"),
    )
    clean = None
    for name, condition in list_conditions(recognizer.model.crop_spec, printed).items():
        degraded = encode_images(recognizer, files[rows], condition=condition)
        print_condition(recognizer, name, degraded, clean := clean or degraded, identities[rows])
    if modality == "face" and not conditions_only:
        print_real_sets(recognizer, data)
        rows = sample(total=len(files), per_identity=1)
        print_large_gallery(recognizer, encode_images(recognizer, files[rows]), identities[rows])


if __name__ == "__main__":
    main()
