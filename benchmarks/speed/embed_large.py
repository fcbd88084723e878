"""Image to template on 12-megapixel JPEGs: an upscaled LFW image on tiles cropped from others."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.speed.embed import compare_embedders
from benchmarks.speed.harness import BenchmarkContext, Ratio

IMAGE_COUNT = 5
WIDTH, HEIGHT = 4000, 3000
PORTRAIT_SIZE, TILE_SIZE = 2000, 500
TILE_SOURCE_BOX = (0, 0, 60, 60)
MAX_NOISE = 4  # gray levels; without sensor noise, the file would be small and fast to decode


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    files, directory = context.list_images("lfw"), context.temporary_directory
    rng = np.random.default_rng(0)
    batches = [
        [write_large_image(file, files, directory / file.name, rng) for file in batch]
        for batch in context.split_into_rounds(files, IMAGE_COUNT)
    ]
    work = "Image to template, 12 megapixels"
    # facenet-pytorch needs over a gigabyte for each image of a batch.
    return compare_embedders(context, work, batches, facenet_batch_size=1, dlib_upsample_count=0)


def write_large_image(
    portrait_file: Path, background_files: list[Path], output_file: Path, rng: np.random.Generator
) -> Path:
    canvas = Image.new("RGB", (WIDTH, HEIGHT))
    for left in range(0, WIDTH, TILE_SIZE):
        for top in range(0, HEIGHT, TILE_SIZE):
            source = Image.open(background_files[rng.integers(len(background_files))])
            canvas.paste(source.crop(TILE_SOURCE_BOX).resize((TILE_SIZE, TILE_SIZE)), (left, top))
    origin = int(rng.integers(WIDTH - PORTRAIT_SIZE)), int(rng.integers(HEIGHT - PORTRAIT_SIZE))
    canvas.paste(Image.open(portrait_file).resize((PORTRAIT_SIZE, PORTRAIT_SIZE)), origin)
    noise = rng.integers(-MAX_NOISE, MAX_NOISE + 1, (HEIGHT, WIDTH, 1), np.int16)
    pixels = (np.asarray(canvas) + noise).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(output_file, quality=92)
    return output_file
