"""The few metrics by which experiments are compared: the content of `summary.json`."""

from typing import Any

from veilmatch.report.results import JsonObject, Results

SIGNIFICANT_DIGITS = 4


def build_headline_metrics(metrics: JsonObject) -> dict[str, dict[str, float]]:
    """Select from `metrics.json`. A value that was not measured is omitted."""
    results = Results(title="", subject="", metrics=metrics)
    sections: dict[str, dict[str, Any]] = {}
    for condition in results.main_conditions:
        default = condition.default_threshold or {}
        sections[condition.name] = {
            "fmr": default.get("false_accept_rate"),
            "fnmr": default.get("false_reject_rate"),
            "eer": condition.metrics["dgr"]["eer"],
        }
    if size := results.largest_gallery_size:
        dgr, siamese = (results.galleries[size].get(name, {}) for name in ("dgr", "siamese"))
        sections[f"gallery_{size.replace('.', '_')}"] = {
            **{key: dgr.get(key) for key in ("fpir", "tpir", "auc")},
            "siamese_auc": siamese.get("auc"),
        }
    if results.conditions:
        ratios = results.conditions[0].metrics.get("by_group", {}).get("worst_ratio", {})
        sections["worst_ratio"] = {key: each["ratio"] for key, each in ratios.items()}
    rounded = {
        name: {k: float(f"{v:.{SIGNIFICANT_DIGITS}g}") for k, v in values.items() if v is not None}
        for name, values in sections.items()
    }
    return {name: values for name, values in rounded.items() if values}
