"""Synthetic references for gallery tests. Child processes import this, so it avoids PyTorch."""

import zlib

import numpy as np

from veilmatch.gallery.store import ModelIdentity, ReferenceRecord

MODEL = ModelIdentity("a" * 64, "/models/first")


def make_references(name, count, node_count=32):
    """Return `count` random references, seeded by `name`."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    shapes = {"vector": (1, 16), "nodes": (1, node_count, 24), "absent": (1, 0, 2)}
    return [
        ReferenceRecord(
            name, rng.bytes(32), {k: rng.random(s, np.float32) for k, s in shapes.items()}
        )
        for _ in range(count)
    ]
