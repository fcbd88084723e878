"""Reads a model directory. Each file is verified against its checksum when it is first used."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from safetensors.numpy import load_file

from veilmatch.artifacts.catalog import get_catalog_directory
from veilmatch.artifacts.impostors import ImpostorSet
from veilmatch.artifacts.model_config import (
    CARD,
    COHORT,
    CONFIG,
    ENCODER_GRAPH,
    FORMAT_VERSION,
    IMPOSTORS,
    QUALITY,
    RECOGNIZER_GRAPH,
    THRESHOLDS,
    ModelConfig,
    compute_fingerprint,
    select_encoder_graph,
)
from veilmatch.artifacts.model_files import FileContents, write_config, write_files
from veilmatch.core.crop import CropSpec
from veilmatch.errors import ModelError, SettingsError
from veilmatch.io.files import compute_sha256
from veilmatch.matching.comparison import TemplateScorer
from veilmatch.matching.normalization import AdaptiveScoreNormalizer
from veilmatch.matching.quality_model import QualityModel
from veilmatch.matching.thresholds import ThresholdTable

CHANGED_SETTINGS = "its settings are not those that the model was calibrated with"


@dataclass(frozen=True, eq=False)
class ModelDirectory:
    """A model in the current format."""

    directory: Path
    """The directory that the user named."""
    config: ModelConfig
    storage_directory: Path
    """The directory of the files: `directory`, or the cached migration of an earlier format."""

    @classmethod
    def read(cls, directory: Path, storage_directory: Path | None = None) -> Self:
        """Read and verify `model.json`, which must be in the current format. Raises ModelError."""
        storage_directory = storage_directory or directory
        with _report_corrupt_cache(directory, storage_directory):
            fields = read_config_fields(storage_directory)
            try:
                config = ModelConfig.model_validate(fields)
            except ValidationError as error:
                raise create_corruption_error(directory / CONFIG, str(error)) from error
            fingerprint = compute_fingerprint(fields, config.sha256)
            if (config.fingerprint, config.id) != (fingerprint, config.inherited_id or fingerprint):
                raise create_corruption_error(directory / CONFIG, CHANGED_SETTINGS)
        return cls(directory, config, storage_directory)

    @property
    def id(self) -> str:
        return self.config.id

    @property
    def crop_spec(self) -> CropSpec:
        return self.config.preprocessing.crop

    @cached_property
    def scorer(self) -> TemplateScorer:
        scorer = TemplateScorer.from_config(self.config.design, self.crop_spec, self.config.gate)
        if QUALITY in self.config.sha256:
            arrays = load_file(self.verify_file(QUALITY))
            return scorer.with_quality_model(QualityModel.from_arrays(arrays))
        if self.is_imported and self.is_calibrated:
            return replace(scorer, mask_correction=self.calibration.mask_correction)
        return scorer

    @property
    def is_imported(self) -> bool:
        """Whether it is a published recognizer, as opposed to a trained DGR network."""
        return RECOGNIZER_GRAPH in self.config.sha256

    @cached_property
    def normalizer(self) -> AdaptiveScoreNormalizer:
        return AdaptiveScoreNormalizer(self.scorer.matcher, **load_file(self.verify_file(COHORT)))

    @property
    def is_calibrated(self) -> bool:
        return THRESHOLDS in self.config.sha256

    @cached_property
    def calibration(self) -> ThresholdTable:
        if not self.is_calibrated:
            raise ModelError(
                f"{self.directory} has no thresholds, so it gives no decisions. Run `veilmatch "
                f"calibrate IMAGES --model {shlex.quote(str(self.directory))} -o NEW` on labeled "
                "images, or with `--dataset lfw` in place of IMAGES, and then use --model NEW."
            )
        return read_threshold_table(self.verify_file(THRESHOLDS))

    @cached_property
    def impostors(self) -> ImpostorSet:
        if IMPOSTORS not in self.config.sha256:
            raise SettingsError(
                f"{self.directory} has no impostor statistics, which the Siamese scorer needs. "
                "Add them with `veilmatch calibrate`, or use the graph scorer."
            )
        return ImpostorSet.from_arrays(load_file(self.verify_file(IMPOSTORS)))

    def get_encoder_graph(self, *, exact: bool = False) -> Path:
        """Return the verified 8-bit graph if there is one, unless `exact` requires float32."""
        return self.verify_file(
            ENCODER_GRAPH if exact else select_encoder_graph(self.config.sha256)
        )

    def write_copy(self, directory: Path, replacements: FileContents) -> None:
        """Copy the model into `directory`, with `replacements`, which must not affect its id."""
        names = [name for name in self.config.sha256 if name not in replacements]
        cards = {file.name: file for file in self.storage_directory.glob(CARD)}
        write_files(directory, cards | {n: self.verify_file(n) for n in names} | dict(replacements))
        fields = read_config_fields(self.storage_directory)
        write_config(directory, fields, [*names, *(replacements.keys() - {CARD})])

    def list_files(self) -> list[Path]:
        return [*self.directory.glob("*"), *self.storage_directory.glob("*")]

    def verify_file(self, name: str) -> Path:
        """Return the path of one of the model's files. Raises ModelError if it is corrupt."""
        with _report_corrupt_cache(self.directory, self.storage_directory):
            return verify_checksum(self.storage_directory / name, self.config.sha256)


@contextmanager
def _report_corrupt_cache(directory: Path, storage_directory: Path) -> Iterator[None]:
    """Copying the model again, as other errors advise, would not repair a copy in the cache."""
    try:
        yield
    except ModelError as error:
        if directory.parent == get_catalog_directory():
            raise ModelError(
                f"The cached model {directory} is corrupt. Delete it, then download or import it "
                "again. Its galleries stay valid."
            ) from error
        if storage_directory == directory:
            raise
        raise ModelError(
            f"The migrated copy of {directory} is corrupt. Delete {storage_directory}, and the "
            "model will be migrated again."
        ) from error


def read_config_fields(directory: Path) -> dict[str, Any]:
    """Return `model.json` of the current or an earlier format, unvalidated. Raises ModelError."""
    file = directory / CONFIG
    try:
        fields: dict[str, Any] = json.loads(file.read_bytes())
        is_later_format = fields["format_version"] > FORMAT_VERSION
    except FileNotFoundError, NotADirectoryError:
        raise ModelError(
            f"{directory} is not a model directory: it has no {CONFIG}. Name a model that "
            "`veilmatch models` lists, or a directory that `dvc repro` wrote as outputs/model. For "
            "ONNX files, run `veilmatch import-model` first."
        ) from None
    except OSError as error:
        raise _create_read_error(file, error) from error
    except (ValueError, KeyError, TypeError) as error:
        raise create_corruption_error(file, str(error)) from error
    if is_later_format:
        raise ModelError(
            f"{directory} has format version {fields['format_version']}, and this veilmatch reads "
            f"up to {FORMAT_VERSION}. Upgrade veilmatch."
        )
    return fields


def read_threshold_table(file: Path) -> ThresholdTable:
    try:
        return ThresholdTable.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise create_corruption_error(file, str(error)) from error


def verify_checksum(file: Path, checksums: Mapping[str, str]) -> Path:
    """Return `file` if it has the SHA-256 listed under its name. Raises ModelError otherwise."""
    try:
        checksum = compute_sha256(file)
    except OSError as error:
        raise _create_read_error(file, error) from error
    if checksum != checksums.get(file.name):
        raise create_corruption_error(file, f"its checksum differs from the one in {CONFIG}")
    return file


def create_corruption_error(file: Path, cause: str) -> ModelError:
    return ModelError(
        f"{file} is missing or corrupt: {cause}. Copy the whole model directory again."
    )


def _create_read_error(file: Path, error: OSError) -> ModelError:
    if isinstance(error, PermissionError):
        return ModelError(
            f"{file}: permission denied. Make the model readable for this account, for example "
            "with `chmod -R a+rX` on its directory."
        )
    return create_corruption_error(file, error.strerror or "it cannot be read")
