"""Measures iris segmentation on IITD, and draws a contact sheet of boundaries and masks.

python benchmarks/iris_segmentation.py DATA [--sheet FILE.png]
"""

import time
from pathlib import Path

import click
import cv2
import numpy as np
import torch

from veilmatch.baselines import BASELINES
from veilmatch.core.crop import CropBatch, Photo
from veilmatch.errors import NoSubjectFound
from veilmatch.evaluation.roc import Roc
from veilmatch.io.progress import track_progress
from veilmatch.preprocess.crop import IRIS
from veilmatch.preprocess.decode import read_photo
from veilmatch.preprocess.iris.cropper import IrisCropper, find_irises
from veilmatch.preprocess.iris.geometry import get_uniform_angles, is_inside_image
from veilmatch.preprocess.iris.rubber_sheet import compute_strip_coordinates
from veilmatch.preprocess.iris.segmentation import Iris

FIRST_TEST_SUBJECT = 91
SHEET_ROWS, SHEET_COLUMNS = 6, 8
DUPLICATE_THRESHOLD = 0.68  # well above the median log-Gabor score of two different eyes


@click.command(help="DATA holds iitd/001/01_L.jpg and the publisher's iitd-strips/001_1.jpg.")
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--sheet", type=click.Path(path_type=Path), default="outputs/iris-segmentation.png")
def main(data: Path, sheet: Path) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    files = sorted(data.glob("iitd/*/[0-9][0-9]_[LR].*"))
    published = sorted(data.glob("iitd-strips/[0-9]*_[1-5].*"))
    if not files or not published:
        raise click.UsageError(f"{data} must hold images in both iitd/ and iitd-strips/")

    irises = segment_images(files)
    write_sheet(sheet, files, irises)
    count_false_irises(sorted([*data.glob("lfw/*/*/*.jpg"), *data.glob("orl/*/*.pgm")])[::12])

    first_five = [file for file in files if int(file.stem[:2]) <= 5]
    ours = stack_strips([irises.get(file) for file in first_five])
    our_subjects = np.array([int(file.parent.name) for file in first_five])
    found = ours.valid.any(dim=(1, 2), keepdim=True)
    unmasked = CropBatch(ours.pixels, found.expand_as(ours.valid))
    published_subjects = np.array([int(file.stem.split("_")[0]) for file in published])
    print("\nImages 01-05: EER % / FNMR % at FMR 0.1% / at 0.01%. A rejected image is a non-match.")
    print(f"{'method':10} {'strips':16} {'all subjects':21} {'test subjects':21} seconds")
    for name in ("log_gabor", "ordinal"):
        method = BASELINES[name](IRIS)
        for kind, crops, subjects in (
            ("publisher's", load_published_strips(published), published_subjects),
            ("ours, no masks", unmasked, our_subjects),
            ("ours", ours, our_subjects),
        ):
            start = time.process_time()
            codes = method.encode(crops)
            scores = method.score(codes, codes).numpy()
            seconds = time.process_time() - start
            test = subjects >= FIRST_TEST_SUBJECT
            rates = (
                format_error_rates(scores, subjects),
                format_error_rates(scores[test][:, test], subjects[test]),
            )
            print(f"{name:10} {kind:16} {rates[0]:21} {rates[1]:21} {seconds:.1f}")
            if name == "log_gabor" and crops is ours:
                duplicates = find_duplicate_subjects(scores, subjects)
    print(f"\nSubjects whose images 01-05 match as one eye: {duplicates}")


def segment_images(files: list[Path]) -> dict[Path, Iris]:
    irises, seconds = {}, 0.0
    for file in track_progress(files, "unwrapping"):
        image = read_photo(file)
        start = time.process_time()
        try:
            irises[file] = find_irises(image)[0]
        except NoSubjectFound as error:
            print(error)
        seconds += time.process_time() - start
    visible = np.median([iris.valid.mean() for iris in irises.values()])
    print(f"Unwrapped {len(irises)} of {len(files)} eyes ({len(irises) / len(files):.2%})")
    print(f"{len(files) / seconds:.0f} eyes/s on one core; median visible fraction {visible:.0%}")
    return irises


def count_false_irises(faces: list[Path]) -> None:
    cropper = IrisCropper()
    results = (cropper.find_all([read_photo(file)])[0] for file in track_progress(faces, "faces"))
    accepted = sum(isinstance(result, list) for result in results)
    print(f"Found an iris in {accepted} of {len(faces)} face images (LFW and ORL)")


def stack_strips(irises: list[Iris | None]) -> CropBatch:
    """A rejected image has no valid pixel, so it matches nothing."""
    blank = np.zeros((IRIS.height, IRIS.width), np.uint8)
    strips = np.stack([iris.strip if iris else blank for iris in irises])
    valid = np.stack([iris.valid if iris else blank > 0 for iris in irises])
    return CropBatch(torch.from_numpy(strips)[..., None], torch.from_numpy(valid))


def load_published_strips(files: list[Path]) -> CropBatch:
    def resize_strip(file: Path) -> np.ndarray:
        grayscale = read_photo(file).pixels[..., 0]
        narrowed = cv2.resize(grayscale, (IRIS.width, len(grayscale)), interpolation=cv2.INTER_AREA)
        return cv2.resize(narrowed, (IRIS.width, IRIS.height))

    strips = torch.from_numpy(np.stack([resize_strip(file) for file in files]))
    return CropBatch(strips[..., None], torch.ones_like(strips, dtype=torch.bool))


def format_error_rates(scores: np.ndarray, subjects: np.ndarray) -> str:
    first, second = np.triu_indices(len(subjects), 1)
    pairs, is_genuine = scores[first, second], subjects[first] == subjects[second]
    roc = Roc.from_scores(genuine=pairs[is_genuine], impostor=pairs[~is_genuine])
    rates = roc.eer, 1 - roc.get_tpr(1e-3), 1 - roc.get_tpr(1e-4)
    return " / ".join(f"{100 * rate:.2f}" for rate in rates)


def find_duplicate_subjects(scores: np.ndarray, subjects: np.ndarray) -> list[tuple[int, int]]:
    candidates = {
        (int(subjects[a]), int(subjects[b])) for a, b in np.argwhere(scores > DUPLICATE_THRESHOLD)
    }
    return [
        (a, b)
        for a, b in sorted(candidates)
        if a < b and np.median(scores[subjects == a][:, subjects == b]) > DUPLICATE_THRESHOLD
    ]


def write_sheet(sheet: Path, files: list[Path], irises: dict[Path, Iris]) -> None:
    """Write the rejected images first, then an evenly spaced sample of the dataset."""
    count = SHEET_ROWS * SHEET_COLUMNS
    rejected = [file for file in files if file not in irises][:SHEET_COLUMNS]
    sampled = [files[i] for i in np.linspace(0, len(files) - 1, count - len(rejected), dtype=int)]
    tiles = np.stack(
        [draw_tile(read_photo(file), file, irises.get(file)) for file in rejected + sampled]
    )
    canvas = np.vstack([np.hstack(row) for row in np.split(tiles, SHEET_ROWS)])
    sheet.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(sheet), canvas[..., ::-1])
    print(f"Contact sheet: {sheet}")


def draw_tile(image: Photo, file: Path, iris: Iris | None) -> np.ndarray:
    """Draw the eye with its boundaries in green and its masked pixels in red."""
    canvas = image.pixels.copy()
    if iris:
        x, y = compute_strip_coordinates(iris.pupil, iris.limbus, width=4 * IRIS.width)
        masked = ~iris.valid.repeat(4, axis=1) & is_inside_image(canvas, x, y)
        indices = y[masked].round().astype(int), x[masked].round().astype(int)
        canvas[indices] = 0.6 * canvas[indices] + (100, 0, 0)
        for boundary in (iris.pupil, iris.limbus):
            outline = (
                np.stack(boundary.compute_points(get_uniform_angles(90)), axis=1)
                .round()
                .astype(np.int32)
            )
            cv2.polylines(canvas, [outline], True, (0, 255, 0), 1, cv2.LINE_AA)
    canvas = cv2.resize(canvas, (240, 180), interpolation=cv2.INTER_AREA)
    caption = f"{file.parent.name}/{file.stem}{'' if iris else ' rejected'}"
    cv2.putText(canvas, caption, (3, 174), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 255), 2)
    return canvas


if __name__ == "__main__":
    main()
