"""The data and weights that trials and training workers read, serializable to any node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import Tensor

from veilmatch.backbones.base import Backbone
from veilmatch.data.shards import CropStore, FeatureStore, File
from veilmatch.graph.trunk_cache import TrunkCache
from veilmatch.training.teacher import Teacher
from veilmatch.training.trainer import TrainingContext
from veilmatch_pipelines.params.schema import Params
from veilmatch_pipelines.storage.base import Storage
from veilmatch_pipelines.workspace import outputs

INPUT_PATHS = (
    outputs.CROPS / "train",
    outputs.CROPS / "validation",
    outputs.FEATURES / "train",
    outputs.BACKBONE_WEIGHTS,
    outputs.VISIBILITY,
)

_quantized_trunks: dict[Path | None, Callable[[Tensor], Tensor] | None] = {}


@dataclass(frozen=True, eq=False)
class TrainingInputs:
    train: CropStore
    validation: CropStore
    teacher: Teacher | None
    backbone: File | None
    visibility: File | None

    @classmethod
    def from_params(cls, params: Params, storage: Storage) -> TrainingInputs:
        train, validation = (CropStore.open(directory) for directory in INPUT_PATHS[:2])
        # A sweep may enable distillation.
        uses_teacher = params.features.enabled and (
            params.train.loss.distillation_weight
            or "train.loss.distillation_weight" in params.spaces
        )
        features = (
            FeatureStore.open(outputs.FEATURES / "train") if uses_teacher else FeatureStore([])
        )
        backbone = outputs.BACKBONE_WEIGHTS if params.backbone.pretrained else None
        visibility = outputs.VISIBILITY if params.graph.visibility else None
        files = [*train.files, *validation.files, *features.files]
        files += filter(None, (backbone, visibility))
        # One call, because each call lists the whole storage.
        shared: dict[File | None, File] = dict(zip(files, storage.share_files(files), strict=True))

        def relocate(local_files: Sequence[File]) -> list[File]:
            return [shared[file] for file in local_files]

        teacher = None
        if uses_teacher:
            teacher = Teacher(features, train.usable)
            teacher.features_RD = features.relocate(relocate)
        weights = shared.get(backbone), shared.get(visibility)
        return cls(train.relocate(relocate), validation.relocate(relocate), teacher, *weights)

    def create_context(
        self, params: Params, trunk_cache: TrunkCache | None = None
    ) -> TrainingContext:
        backbone, visibility = (
            Path(file) if file else None for file in (self.backbone, self.visibility)
        )
        return TrainingContext(
            self.train,
            params.crop_spec,
            params.train,
            params.seed,
            backbone,
            self.teacher,
            visibility,
            trunk_cache,
            partial(_quantize_trunk, backbone),
        )


def _quantize_trunk(weights: Path | None, backbone: Backbone) -> Callable[[Tensor], Tensor] | None:
    """Quantize once for each weights file, because the trials of a sweep share a process."""
    if not backbone.supports_int8:
        return None  # before the exporter is imported, which takes seconds
    from veilmatch.export.training_trunk import quantize_trunk

    if weights not in _quantized_trunks:
        _quantized_trunks[weights] = quantize_trunk(backbone)
    return _quantized_trunks[weights]
