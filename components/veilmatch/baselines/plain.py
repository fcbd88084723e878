"""A backbone with no graph: one embedding for each image, compared by cosine similarity."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from veilmatch.backbones import BACKBONES
from veilmatch.backbones.base import Backbone
from veilmatch.core.batch import ArrayBatch
from veilmatch.core.config import LossSettings
from veilmatch.core.crop import CropBatch, CropSpec
from veilmatch.method import Method

CLASSIFIER_ONLY = LossSettings(triplet_weight=0)


@dataclass(frozen=True, eq=False)
class Vectors(ArrayBatch):
    values: Tensor  # (images, width), L2-normalized


class PlainBackbone(Method[Vectors]):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.class_feature_size = backbone.vector_size

    def encode(self, crops: CropBatch) -> Vectors:
        vector_BD = self.backbone(crops.pixels.permute(0, 3, 1, 2).float())
        return Vectors(F.normalize(vector_BD.float(), dim=-1))

    def score(self, probes: Vectors, gallery: Vectors) -> Tensor:
        return probes.values @ gallery.values.T

    def class_features(self, templates: Vectors) -> Tensor:
        return templates.values


class PlainLightCnn9(PlainBackbone):
    published_loss = CLASSIFIER_ONLY

    def __init__(self, crop_spec: CropSpec) -> None:
        super().__init__(BACKBONES["lightcnn9"](crop_spec))


class PlainMaxout(PlainBackbone):
    published_loss = CLASSIFIER_ONLY
    variant = "half"

    def __init__(self, crop_spec: CropSpec) -> None:
        super().__init__(BACKBONES["maxout"](crop_spec, self.variant))


class PlainFullMaxout(PlainMaxout):
    variant = "full"
