"""The biometric template: what a model extracts from a crop."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from veilmatch.core.batch import Array, ArrayBatch
from veilmatch.errors import ModelMismatch


@dataclass(frozen=True, eq=False)
class Template(ArrayBatch):
    """The templates of one or more images, as float32 arrays with one row for each.

    A crop that wraps may have several views: the same iris at increasing rotations, with the
    unrotated view in the middle. The order of the fields is part of the gallery format.
    """

    global_vector: Array  # (images, views, width), L2-normalized
    nodes: Array  # (images, views, nodes, node size), L2-normalized
    positions: Array  # (images, views, nodes, 2): x and y as fractions of the crop
    visible: Array  # (images, views, nodes): from 0 (occluded) to 1 (visible)
    conditions: Array  # (images, 11): the probability of each occlusion condition
    cohort_stats: Array  # (images, 11, 2): mean and standard deviation of the top cohort scores
    model_id: str = ""
    # (images,), with `matching.min_strength`: the embedding norm over that of a median clean image
    strength: Array | None = None
    # With `DgrConfig.has_quality_features`, the inputs of the quality model:
    norms: Array | None = None  # (images, count): of the embedding or the nodes, unnormalized
    texture: Array | None = None  # (images, 2, channels): means of a mid-level feature map

    @property
    def view_count(self) -> int:
        return self.global_vector.shape[1]

    @property
    def node_count(self) -> int:
        return self.nodes.shape[2]

    @property
    def unrotated_vector(self) -> Array:
        """(images, width): `global_vector` of the middle view."""
        return self.global_vector[:, self.view_count // 2]

    @property
    def unrotated_nodes(self) -> Array:
        """(images, nodes, node size): `nodes` of the middle view."""
        return self.nodes[:, self.view_count // 2]

    @property
    def unrotated_visible(self) -> Array:
        """(images, nodes): `visible` of the middle view."""
        return self.visible[:, self.view_count // 2]

    def get_fields(self, index: Any = slice(None)) -> Template:
        """Select rows of the template's own fields, without what a subclass has cached."""
        return Template(**{f.name: getattr(self, f.name) for f in fields(Template)})[index]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate batches. Raises ModelMismatch unless they come from one model."""
        check_same_model(*parts)
        return super().join(parts)


def check_same_model(first: Template, *others: Template) -> None:
    """Raise ModelMismatch unless all templates have the same `model_id`."""
    for other in others:
        if other.model_id != first.model_id:
            raise ModelMismatch(
                f"Templates of model {first.model_id[:12]} cannot be combined with templates of "
                f"model {other.model_id[:12]}. Embed all images with one model."
            )
