"""Model format 1: its validation, and the mapping of its weight names to those of format 2."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from veilmatch.artifacts.model_config import CARD, CONFIG, hash_json
from veilmatch.artifacts.model_directory import (
    CHANGED_SETTINGS,
    create_corruption_error,
    verify_checksum,
)
from veilmatch.core.config import DgrConfig
from veilmatch.core.results import Scorer
from veilmatch.core.settings import Settings
from veilmatch.io.files import get_cache_directory

WEIGHTS = "weights.safetensors"
BACKBONE_WEIGHTS = "backbone.safetensors"
THRESHOLDS = "thresholds.json"
IMPOSTORS = "strangers.safetensors"
DEMONSTRATION_MARKER = b"This model is a demonstration."
# Substitutions, applied in order to each key of `WEIGHTS`.
KEY_SUBSTITUTIONS = {
    r"^normaliser\.typical_KK2": "cohort.prior_KK2",
    r"^normaliser\.cohort_": "cohort.cohort_",
    r"^normaliser\.detector_KF": "condition_weight_KF",
    r"^normaliser\.detector_bias_K": "condition_bias_K",
    r"^centre_D": "vector_mean_D",
    r"^map_deviation_C": "map_std_C",
    r"^typical_length": "median_norm",
    r"^whitening\.": "node_lda.",
    r"^segat\.enter\.": "segat.input_projection.",
    r"^(segat\..*)\.attend_A2D": r"\1.attention_A2D",
    r"^visibility\.": "segmenter.",
    r"^segmenter\.down\.": "segmenter.downsample.",
    r"^segmenter\.place": "segmenter.position_embedding",
    r"^segmenter\.decide\.": "segmenter.classifier.",
    r"^repair\.adapters\.": "adapters.blocks.",
    r"^(adapters\..*)\.narrow\.": r"\1.down_projection.",
    r"^(adapters\..*)\.hidden\.": r"\1.occlusion_projection.",
    r"^(adapters\..*)\.nearby\.": r"\1.local_conv.",
    r"^(adapters\..*)\.widen\.": r"\1.up_projection.",
    r"^(adapters\..*|segmenter)\.overall\.": r"\1.global_conv.",
    r"^(?!cohort\.)": "encoder.",
}


class Format1Config(Settings):
    format_version: int
    id: str
    modality: str
    design: DgrConfig
    siamese: dict[str, Any]
    scorer: Scorer
    sha256: dict[str, str]


@dataclass(frozen=True)
class Format1Model:
    directory: Path
    config: Format1Config

    @classmethod
    def from_fields(cls, directory: Path, fields: Mapping[str, Any]) -> Self:
        """Validate the fields of `model.json`, including the id. Raises ModelError."""
        try:
            config = Format1Config.model_validate(fields)
        except ValidationError as error:
            raise create_corruption_error(directory / CONFIG, str(error)) from error
        if config.id != hash_json(config.sha256.get(WEIGHTS), config.modality, fields["design"]):
            raise create_corruption_error(directory / CONFIG, CHANGED_SETTINGS)
        return cls(directory, config)

    @property
    def is_demonstration(self) -> bool:
        card = self.directory / CARD
        return card.is_file() and DEMONSTRATION_MARKER in card.read_bytes()

    @property
    def cache_directory(self) -> Path:
        """The location of the migrated copy. It depends on the contents, and not on the path."""
        digest = hash_json(self.config.model_dump(mode="json"), self.is_demonstration)
        return get_cache_directory() / "migrated" / f"{self.config.id[:12]}-{digest[:12]}"

    def verify_file(self, name: str) -> Path:
        return verify_checksum(self.directory / name, self.config.sha256)


def migrate_weight_name(name: str) -> str:
    """Return the key in `Dgr.state_dict()` for a key of a format-1 `WEIGHTS` file."""
    for pattern, replacement in KEY_SUBSTITUTIONS.items():
        name = re.sub(pattern, replacement, name)
    return name
