"""Dynamic Graph Representation (DGR): an encoder with its score normalizer and its scorer."""

import torch
from torch import Tensor, nn

from veilmatch.core.config import DgrConfig, GateLimits
from veilmatch.core.crop import CropBatch, CropSpec
from veilmatch.core.template import Template
from veilmatch.graph.encoder import DgrEncoder
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.normalization import AdaptiveScoreNormalizer, create_empty_cohort
from veilmatch.method import Method


class CohortBuffers(nn.Module):
    """The arrays of an `AdaptiveScoreNormalizer`. Until they are fitted, it is the identity."""

    prior_KK2: Tensor
    cohort_vectors: Tensor
    cohort_nodes: Tensor
    cohort_visible: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, values in create_empty_cohort().items():
            self.register_buffer(name, torch.tensor(values))


class Dgr(Method[Template]):
    """With `graph.enabled` off it has no nodes: it is the backbone under the same recipe."""

    is_symmetric = True

    def __init__(
        self,
        design: DgrConfig,
        crop_spec: CropSpec,
        limits: GateLimits | None = None,
        model_id: str = "",
    ) -> None:
        super().__init__()
        self.design = design
        self.crop_spec = crop_spec
        self.encoder = DgrEncoder(design, crop_spec, model_id)
        self.cohort = CohortBuffers()
        self.scorer = TemplateScorer.from_config(design, crop_spec, limits)
        self.class_feature_size = self.encoder.backbone.vector_size

    @property
    def normalizer(self) -> AdaptiveScoreNormalizer:
        return AdaptiveScoreNormalizer(self.scorer.matcher, **dict(self.cohort.named_buffers()))

    def encode(self, crops: CropBatch) -> Template:
        return self.forward(crops.pixels)

    def forward(self, pixels_BHWC: Tensor) -> Template:
        """Return the templates of uint8 crops. In training mode they have no cohort statistics."""
        templates: Template = self.encoder(pixels_BHWC)
        if self.training:
            return templates
        with torch.autocast(pixels_BHWC.device.type, enabled=False):
            in_blocks = not torch.compiler.is_exporting()
            return self.normalizer.add_statistics(templates, in_blocks=in_blocks)

    def score(self, probes: Template, gallery: Template) -> Tensor:
        return self.scorer.score(probes, gallery)

    def training_score(self, probes: Template, gallery: Template) -> Tensor:
        """The paper trains on whole graphs, and applies the mean gate only in matching."""
        return self.scorer.matcher.with_settings(dynamic=False).score_block(probes, gallery)

    def class_features(self, templates: Template) -> Tensor:
        return templates.unrotated_vector
