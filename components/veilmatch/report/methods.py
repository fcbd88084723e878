"""Display labels of the compared methods, and their roles in the comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from veilmatch.core.config import DgrConfig
from veilmatch.openset.settings import SiameseSettings
from veilmatch.report.style import flatten_settings, format_setting

LABELS = {
    "dgr": "DGR",
    "backbone": "Stock backbone",
    "hfcn": "HFCN",
    "hpls": "HPLS",
    "lightcnn9": "LightCNN-9",
    "log_gabor": "Log-Gabor",
    "maxout": "MaxoutCNN",
    "nearest_neighbour": "Nearest neighbor",
    "ordinal": "Ordinal measures",
    "uninet": "UniNet",
}
ABLATIONS = {
    ("graph.enabled", False): "No graph",
    ("graph.squeeze_excite", False): "No squeeze-and-excitation",
    ("graph.max_offset", 0): "Nodes on a fixed grid",
    ("graph.visibility", False): "No occlusion segmenter",
    ("graph.repair_width", 0): "No occlusion adapters",
    ("matching.global_weight", 1): "No node scores",
    ("matching.structure_weight", 0): "No structure term",
    ("matching.dynamic", False): "No dynamic matching",
    ("matching.cohort", 0): "No score normalization",
    ("matching.shifts", 0): "No rotation search",
}
Z_STUDY = "siamese_z"


@dataclass(frozen=True, eq=False)
class Methods:
    names: Sequence[str]  # the methods with verification metrics
    configs: Mapping[str, DgrConfig]
    siamese: SiameseSettings

    @property
    def control(self) -> str | None:
        """The backbone trained on the same batches as DGR, with no graph."""
        graphless = (name for name, config in self.configs.items() if not config.graph.enabled)
        return next((name for name in graphless if name != "dgr"), None)

    @property
    def variants(self) -> list[str]:
        others = self.configs.keys() - {"dgr", self.control}
        return [name for name in self.names if name in others]

    @property
    def main(self) -> list[str]:
        """DGR, the backbones and the baselines."""
        return [name for name in self.names if name not in self.variants]

    @property
    def node_count_variants(self) -> list[str]:
        return [name for name in self.variants if self.get_changes(name).keys() == {"graph.nodes"}]

    @property
    def ablations(self) -> list[str]:
        return [name for name in self.variants if name not in self.node_count_variants]

    def get_changes(self, name: str) -> dict[str, Any]:
        """Return the settings in which the variant `name` differs from DGR."""
        variant, base = (
            flatten_settings(self.configs[each].model_dump()) for each in (name, "dgr")
        )
        return {key: value for key, value in variant.items() if value != base[key]}

    def describe_changes(self, name: str) -> str:
        return ", ".join(f"{k}: {format_setting(v)}" for k, v in self.get_changes(name).items())

    def get_label(self, name: str) -> str:
        if name == self.control:
            return "Equally trained backbone"
        if name in self.node_count_variants:
            return f"{self.configs[name].graph.nodes} nodes"
        if name in self.ablations:
            changes = list(self.get_changes(name).items())
            if len(changes) == 1 and changes[0] in ABLATIONS:
                return ABLATIONS[changes[0]]
        elif name.startswith("siamese"):
            pairing, z = self.siamese.pairing, str(self.siamese.z)
            if name.startswith(Z_STUDY):
                return f"Siamese ({pairing}, z = {name.removeprefix(Z_STUDY)})"
            return f"Siamese ({name.partition('_')[2] or pairing}, z = {z})"
        return LABELS.get(name, name.replace("_", " ").capitalize())
