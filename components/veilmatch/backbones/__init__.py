"""Backbone networks, one per module. Each outputs a feature map and a global embedding."""

from typing import TYPE_CHECKING

from veilmatch.core.registry import Registry

if TYPE_CHECKING:
    from veilmatch.backbones.base import Backbone

BACKBONES: Registry[type[Backbone]] = Registry(
    "backbone",
    "veilmatch.backbones",
    facenet="veilmatch.backbones.facenet:FaceNet",
    iresnet="veilmatch.backbones.iresnet:IResNet",
    iris="veilmatch.backbones.iris:IrisNet",
    iris_texture="veilmatch.backbones.iris_texture:IrisTexture",
    lightcnn9="veilmatch.backbones.lightcnn:LightCnn9",
    maxout="veilmatch.backbones.maxout:MaxoutCnn",
    onnx="veilmatch.backbones.onnx_network:OnnxNetwork",
    timm="veilmatch.backbones.timm_network:TimmNetwork",
    vggface="veilmatch.backbones.vggface:VggFace",
)
