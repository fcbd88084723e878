"""`params.yaml`, parsed once into typed settings."""

import json
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from veilmatch.backbones.settings import BackboneSettings, NetworkSource
from veilmatch.baselines import BASELINES
from veilmatch.core.config import DgrConfig, GraphSettings, MatchingSettings
from veilmatch.core.settings import Settings
from veilmatch.data.settings import DataSettings, Source, SplitSettings
from veilmatch.errors import SettingsError, truncate_text
from veilmatch.evaluation.settings import CalibrateSettings, EvaluateSettings
from veilmatch.openset.settings import OpenSetSettings, SiameseSettings
from veilmatch.preprocess import CROPPERS
from veilmatch.training.settings import TrainSettings, VisibilitySettings
from veilmatch_pipelines.params.search_space import Space, is_space
from veilmatch_pipelines.params.yaml_file import read_yaml
from veilmatch_pipelines.workspace.outputs import TOPOLOGIES

if TYPE_CHECKING:
    from veilmatch.core.crop import CropSpec

PARAMS_FILE = Path("params.yaml")
SEARCHABLE_SECTIONS = ("graph", "matching", "train", "siamese")
UNSEARCHABLE_KEYS = (
    "train.enabled",
    "train.steps",
    "train.validation_photos",
    "matching.cohort",
    "graph.visibility",
)
# The fields of `Params` that are not keys of the file.
DERIVED_FIELDS: dict[str, Any] = {"spaces": True} | {name: {"topology"} for name in TOPOLOGIES}
CONTROL_METHOD = "backbone_trained"
STATIC_SCORING = "no_dynamic_matching"
RESERVED_NAMES = ("dgr", "backbone", CONTROL_METHOD, STATIC_SCORING, "reasons", *BASELINES)
RESCORABLE_KEYS = ("global_weight", "structure_weight", "dynamic", "min_visible", "cohort")

type VariantName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]


class PreprocessSettings(Settings):
    modality: Annotated[str, AfterValidator(CROPPERS.validate)] = "face"
    detector: str | None = None
    aligner: str | None = None
    weights: str | None = None
    """SCRFD's ONNX file, or a pack that has it. None means the catalog's."""
    weights_sha256: str | None = None

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        try:
            CROPPERS[self.modality].resolve_names(self.detector, self.aligner)
        except SettingsError as error:
            raise ValueError(str(error)) from None
        if self.weights and self.detector != "scrfd":
            raise ValueError("weights is SCRFD's file, so set detector to scrfd or weights to null")
        return self


class FeatureSettings(NetworkSource):
    enabled: bool = True


class CompareSettings(Settings):
    baselines: tuple[Annotated[str, AfterValidator(BASELINES.validate)], ...] = ()
    variants: dict[VariantName, dict[str, dict[str, Any]]] = Field(default_factory=dict)
    scorings: dict[VariantName, dict[str, Any]] = Field(default_factory=dict)


class TuneSettings(Settings):
    enabled: bool = True
    trials: int = Field(8, ge=1)
    steps: int = Field(90, ge=3)
    parallel_trials: int = Field(1, ge=1)
    cache_gigabytes: float = Field(2.0, ge=0)


class ResourceSettings(Settings):
    workers: int | None = Field(None, ge=1)
    gpus: int | None = Field(None, ge=0)
    storage: str | None = None
    max_nodes: int | None = Field(None, ge=1, le=10_000)
    cpus_per_node: int | None = Field(None, ge=1)
    gpus_per_node: int | None = Field(None, ge=0)
    worker_timeout_seconds: float = Field(1800, gt=0, le=7 * 86_400)

    @model_validator(mode="after")
    def _validate_cluster_shape(self) -> Self:
        if 0 < (self.max_nodes, self.cpus_per_node, self.gpus_per_node).count(None) < 3:
            raise ValueError("set all of max_nodes, cpus_per_node and gpus_per_node, or none")
        return self

    @field_validator("storage")
    @classmethod
    def _validate_storage(cls, storage: str | None) -> str | None:
        if storage is not None and not re.fullmatch(r"s3://[\w.-]+(/[\w.=+-]+)*/?", storage):
            raise ValueError(
                "expected a URL such as s3://bucket/experiment, without credentials or spaces"
            )
        return storage


class ReportSettings(Settings):
    title: str = "veilmatch"
    note: str = ""
    images: bool = True


class Params(Settings):
    """All settings. One that the file gives as a search space holds the space's default value."""

    seed: int = Field(0, ge=0)
    data: DataSettings = DataSettings()
    splits: SplitSettings = SplitSettings()
    preprocess: PreprocessSettings = PreprocessSettings()
    features: FeatureSettings = FeatureSettings()
    backbone: BackboneSettings = BackboneSettings()
    graph: GraphSettings = GraphSettings()
    matching: MatchingSettings = MatchingSettings()
    visibility: VisibilitySettings = VisibilitySettings()
    train: TrainSettings = TrainSettings()
    compare: CompareSettings = CompareSettings()
    siamese: SiameseSettings = SiameseSettings()
    open_set: OpenSetSettings = OpenSetSettings()
    tune: TuneSettings = TuneSettings()
    calibrate: CalibrateSettings = CalibrateSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    report: ReportSettings = ReportSettings()
    resources: ResourceSettings = ResourceSettings()
    spaces: dict[str, Space] = Field(default_factory=dict)

    @field_validator("data")
    @classmethod
    def _drop_unset_test_source(cls, data: DataSettings) -> DataSettings:
        """`params.yaml` lists the keys of `data.test` even where there is no second dataset."""
        return data.model_copy(update={"test": None}) if data.test == Source() else data

    @model_validator(mode="after")
    def _validate_sections(self) -> Self:
        loss = self.train.loss
        uses_teacher = self.train.enabled and loss.distillation_weight
        conflicts = {
            "train and features are both disabled, so there is nothing to evaluate": not (
                self.train.enabled or self.features.enabled
            ),
            "train.loss.distillation_weight needs features.enabled: the features are the teacher": (
                uses_teacher and not self.features.enabled
            ),
            "train.freeze keeps pretrained weights, and backbone.pretrained is false": (
                self.train.freeze != "nothing" and not self.backbone.pretrained
            ),
            "backbone.weights names a file, and backbone.pretrained is false": (
                self.backbone.weights and not self.backbone.pretrained
            ),
            "backbone.name onnx takes its layers from a file, so it needs backbone.pretrained": (
                self.backbone.name == "onnx" and not self.backbone.pretrained
            ),
            "every weight in train.loss is zero": not (
                loss.triplet_weight or loss.cross_entropy_weight or loss.distillation_weight
            ),
            "the graph learns from train.loss.triplet_weight or distillation_weight; both are 0": (
                self.graph.enabled and not (loss.triplet_weight or loss.distillation_weight)
            ),
            "graph.repair needs graph.visibility and a pretrained backbone": (
                self.graph.repair and not (self.graph.visibility and self.backbone.pretrained)
            ),
            "matching.min_strength is measured on a frozen backbone, so it needs graph.repair": (
                self.matching.min_strength and self.graph.uses_segmenter and not self.graph.repair
            ),
            "train.loss.stranger_spread_weight needs train.loss.triplet_weight": (
                loss.stranger_spread_weight and not loss.triplet_weight
            ),
            "matching.shifts rotates an iris; set it to 0 for this modality": (
                self.matching.shifts and not self.crop_spec.wraps
            ),
        }
        for message, is_violated in conflicts.items():
            if is_violated:
                raise ValueError(message)
        return self

    @property
    def crop_spec(self) -> CropSpec:
        return CROPPERS[self.preprocess.modality].get_crop_spec(self.preprocess.aligner)

    @property
    def design(self) -> DgrConfig:
        return DgrConfig(
            backbone=self.backbone.architecture,
            graph=self.graph,
            matching=self.matching,
            has_quality_features=True,
        )

    @property
    def calibration_split(self) -> str:
        return "validation" if self.splits.validation_calibrates else "calibration"

    @property
    def input_locations(self) -> dict[str, str]:
        """The path or URL of each input that is set, by its dotted key."""
        test = self.data.test or Source()
        locations = {
            "data.source": self.data.source,
            "data.pairs": self.data.pairs,
            "data.test.source": test.source,
            "data.test.pairs": test.pairs,
            "preprocess.weights": self.preprocess.weights,
            "backbone.weights": self.backbone.weights,
            "features.weights": self.features.weights,
        }
        return {key: location for key, location in locations.items() if location}

    def get_model_specs(self) -> dict[str, DgrConfig | str]:
        """Return the specs of DGR, its equally trained backbone, its variants and the baselines."""
        changes = {CONTROL_METHOD: {"graph": {"enabled": False}}} | self.compare.variants
        variants = {
            name: self.with_values(dict(_flatten_keys(change))).design
            for name, change in changes.items()
        }
        return {"dgr": self.design, **variants, **{name: name for name in self.compare.baselines}}

    def get_scorings(self) -> dict[str, DgrConfig]:
        """Return the alternative matching configurations for DGR's templates."""
        is_gated = self.graph.enabled and self.matching.dynamic
        changes = ({STATIC_SCORING: {"dynamic": False}} if is_gated else {}) | self.compare.scorings
        return {
            name: self.with_values(dict(_flatten_keys({"matching": matching}))).design
            for name, matching in changes.items()
        }

    def with_values(self, values: Mapping[str, Any]) -> Params:
        """Return a validated copy with `values`, whose keys are dotted, as in "graph.nodes"."""
        return _validate_model(Params, _apply_values(self.model_dump(), values))

    def with_topologies(self) -> Params:
        """Return a copy in which each `onnx` network has the layers that `download` wrote."""
        return self.with_values(
            {
                f"{section}.topology": file.read_text(encoding="utf-8")
                for section, file in TOPOLOGIES.items()
                if getattr(self, section).name == "onnx" and file.exists()
            }
        )

    def with_tuned_values(self, file: Path) -> Params:
        """Return a copy with the tuned values in `file`, for the settings that are spaces."""
        best = json.loads(file.read_bytes())
        return self.with_values({name: best[name] for name in best if name in self.spaces})


def load_params(file: Path = PARAMS_FILE) -> Params:
    """Read and validate `file`. Raise SettingsError that names the invalid key."""
    raw = read_yaml(file)
    try:
        return parse_params(raw)
    except SettingsError as error:
        raise SettingsError(f"{file}: {error}") from None


def parse_params(raw: Any) -> Params:
    """Validate the mapping of a `params.yaml`. Raise SettingsError that names the invalid key."""
    if not isinstance(raw, dict):
        raise SettingsError("expected sections such as `data:`; `veilmatch init` writes them all")
    if "spaces" in raw:
        raise SettingsError(
            "spaces: there is no such section; write a search space as the value of its setting"
        )
    spaces = {
        name: _validate_model(Space, value, name)
        for name, value in _flatten_keys(raw)
        if is_space(value)
    }
    for name in spaces:
        if name.split(".")[0] not in SEARCHABLE_SECTIONS or name in UNSEARCHABLE_KEYS:
            raise SettingsError(f"{name} cannot be searched; give it one value")
    fixed = _apply_values(raw, {name: space.default_value for name, space in spaces.items()})
    params = _validate_model(Params, fixed | {"spaces": spaces})
    for name, space in spaces.items():
        for value in space.extremes:
            params.with_values({name: value})
    for name, changes in params.compare.variants.items():
        if name in RESERVED_NAMES:
            raise SettingsError(
                f"compare.variants.{name}: that name is reserved or in use; choose another"
            )
        if not changes.keys() <= {"graph", "matching"}:
            raise SettingsError(f"compare.variants.{name} may change only `graph` and `matching`")
        if changes.get("graph", {}).get("visibility") and not params.graph.visibility:
            raise SettingsError(
                f"compare.variants.{name} can disable graph.visibility, but not enable it"
            )
    for name, scoring in params.compare.scorings.items():
        if name in RESERVED_NAMES or name in params.compare.variants:
            raise SettingsError(
                f"compare.scorings.{name}: that name is reserved or in use; choose another"
            )
        if not scoring.keys() <= set(RESCORABLE_KEYS) or scoring.get("cohort"):
            raise SettingsError(
                f"compare.scorings.{name} may change only {', '.join(RESCORABLE_KEYS)} (to 0)"
            )
    params.get_model_specs()
    params.get_scorings()
    return params


def _flatten_keys(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict) and not is_space(value):
            yield from _flatten_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _apply_values(raw: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Copy each section on the way to a key, because a YAML alias may share it with another."""
    updated = dict(raw)
    for name, value in values.items():
        *parents, key = name.split(".")
        section = updated
        for parent in parents:
            section[parent] = dict(section.get(parent) or {})
            section = section[parent]
        section[key] = value
    return updated


def _validate_model[M: BaseModel](model: type[M], raw: Any, *prefix: str) -> M:
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            path = [str(part) for part in problem["loc"]]
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                message = _describe_unknown_key(model, path)
            elif problem["type"] != "value_error":
                message += f"; got {truncate_text(repr(problem['input']))}"
            problems.append(": ".join(filter(None, [".".join([*prefix, *path]), message])))
        raise SettingsError("; ".join(problems)) from None


def _describe_unknown_key(model: Any, path: list[str]) -> str:
    for part in path[:-1]:
        annotation = model.model_fields[part].annotation
        model = next(iter(get_args(annotation)), annotation)  # the X of `X | None`
    known = [name for name in model.model_fields if name not in ("spaces", "topology")]
    suggestions = get_close_matches(path[-1], known, 1)
    return "there is no such setting; " + (
        f"did you mean {suggestions[0]}?" if suggestions else f"choose from {', '.join(known)}"
    )
