"""A trunk's output at each rotation of a crop that wraps.

Axes: B images, V views, C channels, H and W the map's size.
"""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from veilmatch.graph.geometry import rotate_map


@dataclass(frozen=True, eq=False)
class RotatedViews:
    map_BCHW: Tensor
    occlusion_B1HW: Tensor
    rotations_V: Tensor | None  # None for the unrotated view alone

    def __len__(self) -> int:
        return 1 if self.rotations_V is None else len(self.rotations_V)

    @cached_property
    def maps(self) -> tuple[Tensor, Tensor]:
        """Both maps, with B × V rows. They are large, so they are computed on demand."""
        if self.rotations_V is None:
            return self.map_BCHW, self.occlusion_B1HW
        return (
            rotate_map(self.map_BCHW.float(), self.rotations_V),
            rotate_map(self.occlusion_B1HW, self.rotations_V).float(),
        )
