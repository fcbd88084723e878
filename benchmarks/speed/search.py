"""The gallery search of `identify` among 100,000 templates, with one probe per call.

LFW is too small for that, so most of the gallery is random linear combinations of real templates.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from benchmarks.speed.harness import WARMUP_ROUND, BenchmarkContext, Ratio
from benchmarks.speed.matching import normalize_vectors
from veilmatch import Recognizer, Template
from veilmatch.core.batch import BatchAccumulator
from veilmatch.core.crop import CropBatch
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.gallery.search import MIN_INDEXED_REFERENCES, create_graph_search
from veilmatch.preprocess.extraction import (
    LabeledSource,
    SelectedCrop,
    detect_in_batches,
    select_crops,
)

REFERENCE_COUNT, REAL_REFERENCE_COUNT = 100_000, 1000
PROBE_IMAGE_COUNT, TIMED_PROBE_COUNT = 500, 100
PROBE_BATCH_SIZE, SYNTHESIS_BATCH_SIZE = 16, 256
COMPONENT_COUNT = 8  # real templates in each synthetic one
OCCLUSION = Occlusion("occluded", 0.4)


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    recognizer, files = context.load_recognizer(), context.list_images("lfw")
    real_count = context.scale_count(REAL_REFERENCE_COUNT)
    references = _pad_gallery(
        _embed_images(recognizer, files[:real_count], CLEAN),
        max(MIN_INDEXED_REFERENCES, context.scale_count(REFERENCE_COUNT)),
    )
    probe_files = files[real_count:][: context.scale_count(PROBE_IMAGE_COUNT)]
    probes = _embed_images(recognizer, probe_files, CLEAN, OCCLUSION)
    read_clock = context.create_clock()
    start = read_clock()
    search_index = create_graph_search(references, recognizer.model.scorer)
    build_seconds = read_clock() - start

    def search_exhaustively(batch: Template) -> tuple[np.ndarray, np.ndarray]:
        scores = recognizer.score(batch, references)
        return scores.argmax(1), scores.max(1)

    rows = list(range(len(probes)))
    stride = max(1, len(rows) // context.scale_count(TIMED_PROBE_COUNT))
    batches = context.split_into_rounds(rows[::stride] * (context.rounds + 1), TIMED_PROBE_COUNT)
    batches[WARMUP_ROUND] = rows[:1]
    ours, theirs = context.time_workloads(
        lambda index: len([search_index(probes[row]) for row in batches[index]]),
        lambda index: len([search_exhaustively(probes[row]) for row in batches[index]]),
    )
    agreement_count = 0
    for batch_rows in batched(rows, PROBE_BATCH_SIZE, strict=False):
        batch = probes[list(batch_rows)]
        actual = [match.reference_index for match in search_index(batch)]
        expected, best_scores = search_exhaustively(batch)
        agreement_count += int(((expected == actual) | np.isneginf(best_scores)).sum())
    yield Ratio(
        work=f"Search among {len(references):,} templates",
        ours=ours,
        peer="exhaustive matching",
        theirs=theirs,
        checks=f"same top template for {agreement_count:,} of {len(rows):,}; "
        f"index built in {build_seconds:.1f} s",
    )


def _embed_images(recognizer: Recognizer, files: list[Path], *occlusions: Occlusion) -> Template:
    parts = []
    for images in detect_in_batches(map(LabeledSource, files), recognizer.cropper):
        results = (each for image in images for each in select_crops(image, "central"))
        selected = [each for each in results if isinstance(each, SelectedCrop)]
        crops = CropBatch.stack([each.crop for each in selected])
        keys = [Path(each.image.label).name for each in selected]
        for occlusion in occlusions:
            occluded = occlusion.apply(crops, keys, recognizer.model.crop_spec)
            parts.append(recognizer.encoder.encode(occluded))
    return Template.join(parts)


def _pad_gallery(real: Template, total: int) -> Template:
    """Append random signed sums of `real`'s vectors. Other fields come from the first component."""
    rng = np.random.default_rng(0)
    gallery = BatchAccumulator[Template](total)
    gallery.add(real)
    while count := min(total - gallery.row_count, SYNTHESIS_BATCH_SIZE):
        rows = rng.integers(len(real), size=(count, COMPONENT_COUNT))
        weights = rng.standard_normal(rows.shape, np.float32)
        vectors = {
            name: normalize_vectors(np.einsum("bk,bk...->b...", weights, getattr(real, name)[rows]))
            for name in ("global_vector", "nodes")
        }
        gallery.add(replace(real[rows[:, 0]], **vectors))
    return gallery.batch
