"""VGGFace (Parkhi, Vedaldi and Zisserman, 2015), the Siamese paper's feature extractor."""

from collections import OrderedDict
from pathlib import Path

from torch import nn

from veilmatch.backbones.base import Backbone
from veilmatch.backbones.pixel_input import PixelInput
from veilmatch.backbones.weights import load_state, read_state
from veilmatch.core.crop import CropSpec
from veilmatch.errors import WeightsError

MEAN_RGB = (129.1863, 104.7624, 93.5940)
BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))


class VggFace(Backbone):
    """VGG-16 on 224×224, with Oxford's layer names. The embedding is its 2,622 logits."""

    map_channels = 512
    vector_size = 2622

    def __init__(self, crop_spec: CropSpec, variant: str | None = None) -> None:
        super().__init__(crop_spec, variant)
        trunk: OrderedDict[str, nn.Module] = OrderedDict(
            pixels=PixelInput(crop_spec, MEAN_RGB, deviation=[1.0], size=(224, 224))
        )
        channels = 3
        for block, widths in enumerate(BLOCKS, start=1):
            for layer, width in enumerate(widths, start=1):
                trunk[f"conv{block}_{layer}"] = nn.Conv2d(channels, width, 3, padding=1)
                trunk[f"relu{block}_{layer}"] = nn.ReLU(inplace=True)
                channels = width
            trunk[f"pool{block}"] = nn.MaxPool2d(2)
        head = OrderedDict(
            pool5=trunk.pop("pool5"),
            flatten=nn.Flatten(),
            fc6=nn.Linear(channels * 7 * 7, 4096),
            relu6=nn.ReLU(inplace=True),
            dropout6=nn.Dropout(0.5),
            fc7=nn.Linear(4096, 4096),
            relu7=nn.ReLU(inplace=True),
            dropout7=nn.Dropout(0.5),
            fc8=nn.Linear(4096, self.vector_size),
        )
        self.trunk = nn.Sequential(trunk)
        self.head = nn.Sequential(head)

    def load_pretrained(self, file: Path | None) -> None:
        if file is None:
            raise WeightsError(
                "VGGFace's weights are for non-commercial research and are not downloaded for "
                "you. Get vgg_face_dag.pth from "
                "https://www.robots.ox.ac.uk/~albanie/pytorch-models.html and set `weights` to it."
            )
        layers = nn.ModuleDict(dict([*self.trunk.named_children(), *self.head.named_children()]))
        load_state(layers, read_state(file), file)
