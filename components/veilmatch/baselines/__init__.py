"""Baseline methods from the papers' comparisons."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from veilmatch.core.registry import Registry

if TYPE_CHECKING:
    from veilmatch.core.crop import CropSpec
    from veilmatch.method import Method

BASELINES: Registry[Callable[[CropSpec], Method[Any]]] = Registry(
    "baseline",
    "veilmatch.baselines",
    lightcnn9="veilmatch.baselines.plain:PlainLightCnn9",
    log_gabor="veilmatch.baselines.log_gabor:LogGabor",
    maxout="veilmatch.baselines.plain:PlainMaxout",
    maxout_full="veilmatch.baselines.plain:PlainFullMaxout",
    ordinal="veilmatch.baselines.ordinal:OrdinalMeasures",
    uninet="veilmatch.baselines.uninet:UniNet",
)
