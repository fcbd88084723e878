"""Writes datasets in InsightFace's formats."""

import io
import pickle
import struct

import numpy as np
from PIL import Image

MAGIC = bytes.fromhex("0a23d7ce")


def encode_record(labels, image):
    """Encode a record as MXNet does: split at each aligned magic number, padded to 4 bytes."""
    label_list = labels if isinstance(labels, list) else []
    content = struct.pack(
        f"<IfQQ{len(label_list)}f", len(label_list), 0 if label_list else labels, 0, 0, *label_list
    )
    content += image
    parts = [b""]
    for start in range(0, len(content), 4):
        if content[start : start + 4] == MAGIC:
            parts.append(b"")
        else:
            parts[-1] += content[start : start + 4]
    flags = [0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3]
    return b"".join(
        MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


def write_dataset(directory, images, with_header=True):
    """`images` are (subject, bytes). InsightFace writes record 0 after them, then the subjects."""
    records = {
        n: encode_record(float(subject), image) for n, (subject, image) in enumerate(images, 1)
    }
    if with_header:
        end = len(images) + 1
        records |= {0: encode_record([end, end + 1], b""), end: encode_record([1, end], b"")}
    starts = np.cumsum([0, *map(len, records.values())])
    (directory / "train.rec").write_bytes(b"".join(records.values()))
    lines = [f"{number}\t{start}\n" for number, start in zip(records, starts, strict=False)]
    (directory / "train.idx").write_text("".join(lines))
    return directory / "train.rec"


def write_pair_bin(file, pairs):
    """`pairs` are (first image, second image, whether they match)."""
    images = [image for pair in pairs for image in pair[:2]]
    file.write_bytes(pickle.dumps((images, [pair[2] for pair in pairs]), protocol=4))
    return file


def pack_lfw(lfw, directory, max_images, pairs_per_fold):
    """Write train.rec from the subjects outside folds 6-10, and lfw.bin from those folds' pairs."""
    lines = [line.split() for line in (lfw / "pairs.txt").read_text().splitlines()[1:]][3000:]
    test_subjects = {field for fields in lines for field in fields if not field.isdigit()}
    subjects = [
        sorted(subject.iterdir())[:max_images]
        for subject in sorted((lfw / "lfw-deepfunneled").iterdir())
        if subject.name not in test_subjects
    ]
    subjects = [files for files in subjects if len(files) >= 4]
    directory.mkdir()
    records = [(n, crop_funneled_face(file)) for n, files in enumerate(subjects) for file in files]
    write_dataset(directory, records)

    def crop_listed_face(name, number):
        return crop_funneled_face(lfw / "lfw-deepfunneled" / name / f"{name}_{int(number):04}.jpg")

    pairs = []
    for start in range(0, len(lines), 600):  # each fold has 300 genuine, then 300 impostor pairs
        for index in range(start, start + pairs_per_fold // 2):
            (name, first, second), impostor = lines[index], lines[index + 300]
            pairs.append((crop_listed_face(name, first), crop_listed_face(name, second), True))
            pairs.append((crop_listed_face(*impostor[:2]), crop_listed_face(*impostor[2:]), False))
    write_pair_bin(directory / "lfw.bin", pairs)
    return directory


def crop_funneled_face(file):
    """Return a JPEG whose eyes are about where ArcFace's template has them."""
    with Image.open(file) as image:
        crop = image.resize((112, 112), Image.Resampling.BILINEAR, (58, 52, 192, 186))
    crop.save(stream := io.BytesIO(), "JPEG", quality=95)
    return stream.getvalue()
