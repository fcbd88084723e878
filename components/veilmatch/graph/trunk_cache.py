"""Outputs of a frozen trunk, computed once for all the encoders that share it."""

from collections.abc import Callable
from hashlib import sha1

import torch
from torch import Tensor

from veilmatch.device import is_host

type TrunkOutput = tuple[Tensor, Tensor]  # the feature map, and the occlusion of each of its cells


class TrunkCache:
    """Keeps the latest output of each variant, and the first outputs up to `max_bytes`.

    Tuning trials replay the same batches in the same order, so an LRU cache would never hit.
    On a GPU, comparing pixels needs a synchronization, so only the same tensor object is a hit.
    """

    def __init__(self, max_bytes: int = 0) -> None:
        self.free_bytes = max_bytes
        self.entries: dict[tuple[str, bytes], TrunkOutput] = {}
        self._latest: dict[str, tuple[Tensor, TrunkOutput]] = {}

    def get_or_compute(
        self, variant: str, pixels: Tensor, compute_output: Callable[[], TrunkOutput]
    ) -> TrunkOutput:
        """Return the output for `pixels`. `variant` names the preprocessing before the trunk."""
        latest, is_readable = self._latest.get(variant), is_host(pixels.device)
        if latest and (latest[0] is pixels or (is_readable and torch.equal(latest[0], pixels))):
            return latest[1]
        has_storage = is_readable and (self.free_bytes or self.entries)
        output = self._look_up(variant, pixels, compute_output) if has_storage else compute_output()
        self._latest[variant] = (pixels, output)
        return output

    def _look_up(
        self, variant: str, pixels: Tensor, compute_output: Callable[[], TrunkOutput]
    ) -> TrunkOutput:
        key = variant, sha1(pixels.contiguous().numpy().data, usedforsecurity=False).digest()
        if key in self.entries:
            return self.entries[key]
        features, occlusion = compute_output()
        if (size := features.nbytes + occlusion.nbytes) <= self.free_bytes:
            self.entries[key] = features, occlusion
            self.free_bytes -= size
        return features, occlusion
