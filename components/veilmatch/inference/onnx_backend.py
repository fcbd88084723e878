"""Runs a model's ONNX graphs on the CPU."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.core.crop import CropBatch
from veilmatch.core.template import Template
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.normalization import AdaptiveScoreNormalizer
from veilmatch.runtime.session import OnnxSession
from veilmatch.runtime.threads import map_in_threads

BATCH_SIZE = 16


def run_graph(session: OnnxSession, inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return the outputs by name. Each row runs alone, so no result depends on its batch."""
    rows = map_in_threads(session.run, list(np.ascontiguousarray(inputs)[:, None]))
    columns = map(np.concatenate, zip(*rows, strict=True))
    return dict(zip(session.output_names, columns, strict=True))


@dataclass(frozen=True, eq=False)
class OnnxBackend:
    """Encodes crops with onnxruntime, and scores templates with NumPy."""

    session: OnnxSession
    normalizer: AdaptiveScoreNormalizer
    scorer: TemplateScorer
    model_id: str = ""
    batch_size: int = BATCH_SIZE

    @classmethod
    def load(cls, model: ModelDirectory, *, exact: bool = False) -> Self:
        """Load the model's default graph, or with `exact`, its float32 one. Raises ModelError."""
        session = OnnxSession(model.get_encoder_graph(exact=exact))
        return cls(session, model.normalizer, model.scorer, model.id)

    def encode(self, crops: CropBatch) -> Template:
        fields: dict[str, Any] = run_graph(self.session, crops.pixels)
        templates = Template(**fields, cohort_stats=None, model_id=self.model_id)
        return self.normalizer.add_statistics(templates)

    def score(self, probes: Template, references: Template) -> NDArray[np.float32]:
        return self.scorer.score(probes, references)
