import csv
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from veilmatch.core.crop import Crop
from veilmatch.data import near_duplicates
from veilmatch.data.manifest import LocalDataset, build_manifest
from veilmatch.data.shards import build_crop_table, write_crops
from veilmatch.errors import UnreadablePhoto
from veilmatch_pipelines.params.schema import parse_params
from veilmatch_pipelines.stages import find_duplicates
from veilmatch_pipelines.workspace import outputs


def read_crop(entry):
    if entry["problem"]:
        return UnreadablePhoto(entry["key"], entry["problem"])
    with Image.open(entry["file"]) as image:
        pixels = np.asarray(image.convert("RGB").resize((96, 96)))
    return Crop(pixels, np.ones((96, 96), bool), (0, 0, 1, 1))


def test_copies_across_splits_are_listed_and_other_images_are_not(
    shared_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(near_duplicates, "TEST_BLOCK_SIZE", 4)
    monkeypatch.setattr(find_duplicates, "SHARDS_PER_JOB", 2)
    splits = {f"{n}.pgm": "test" if n <= 10 else "train" for n in range(1, 21)}
    for name in splits:
        shutil.copy(shared_data / f"orl/s{Path(name).stem}/1.pgm", name)
    shutil.copy("3.pgm", "same.pgm")
    with Image.open("7.pgm") as image:
        image.resize((60, 73)).point(lambda value: 0.8 * value + 9).save("small.jpg", quality=60)
        image.crop((1, 1, 92, 112)).save("shifted.png")
    for name, gray in (("blank1.png", 90), ("blank2.png", 91)):
        Image.new("L", (96, 96), gray).save(name)
    splits |= {"same.pgm": "train", "small.jpg": "validation", "shifted.png": "train"}
    splits |= {"blank1.png": "train", "blank2.png": "test"}
    lines = (f"{name},{name},{split}" for name, split in splits.items())
    Path("m.csv").write_text("\n".join(["path,identity,split", *lines]))
    params = parse_params({"data": {"source": "m.csv", "layout": "manifest"}})
    manifest = build_manifest(params.data, params.splits, LocalDataset(Path("m.csv")))
    manifest.write(outputs.MANIFEST)
    for split in set(splits.values()):
        entries = [entry for entry in manifest.photos.to_pylist() if entry["split"] == split]
        table = build_crop_table(entries, list(map(read_crop, entries)))
        for start in range(0, len(table), 4):
            write_crops(table.slice(start, 4), outputs.CROPS / split / f"{start:02}.parquet")

    find_duplicates.run(params)
    _, *rows = csv.reader(outputs.DUPLICATES.read_text("utf-8-sig").splitlines())
    assert [row[:4] for row in rows] == [
        ["3.pgm", "same.pgm", "train", "identical"],
        ["7.pgm", "small.jpg", "validation", "similar"],
    ]
