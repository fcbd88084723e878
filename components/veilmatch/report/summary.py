"""The report's headline tiles and findings. Rates at the model's own thresholds come first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from veilmatch.report.blocks import Cell, Highlight
from veilmatch.report.methods import Z_STUDY
from veilmatch.report.results import Condition, Results, format_gallery_size, format_metric_name
from veilmatch.report.sections.groups import describe_ratios
from veilmatch.report.sections.thresholds import IMPOSTOR_CONDITIONS, NO_DEFAULT_THRESHOLD
from veilmatch.report.style import format_list, format_percent, format_points, format_rate

MIN_RELIABLE_SUBJECTS = 30
GAIN_SENTENCES = {
    1: "Its {metric} is {span} points better {conditions}.",
    -1: "Its {metric} is {span} points worse {conditions}.",
    0: "The difference in {metric} is not significant {conditions}.",
}


@dataclass(frozen=True)
class Finding:
    claim: str
    evidence: str
    highlight: Highlight = ""


def build_tiles(results: Results) -> tuple[str, dict[str, Cell]]:
    """Return the heading of the tiles, and the tiles by label."""
    tiles = {}
    if not results.conditions:
        for size, gallery in list(results.galleries.items())[:4]:
            name = "siamese" if "siamese" in gallery else next(iter(gallery))
            label = results.methods.get_label(name)
            tiles[format_gallery_size(size)] = Cell(f"{gallery[name]['auc']:.4f}", label)
        return "Open-set AUC: the probability that an enrolled subject outscores an impostor", tiles
    metric, heading = results.ranking_metric, NO_DEFAULT_THRESHOLD
    for condition in results.main_conditions:
        value = format_percent(condition.get_value("dgr", metric) or 0)
        hindsight = f"Hindsight {format_metric_name(metric)}: {value}"
        tiles[condition.label] = Cell(detail=hindsight)
        if default := condition.default_threshold:
            target, fmr = format_rate(default["far"]), default["false_accept_rate"]
            heading = f"Genuine pairs accepted at the default threshold (target FMR {target})"
            observed = "too few impostor pairs" if fmr is None else format_percent(fmr)
            accepted = format_percent(1 - default["false_reject_rate"])
            tiles[condition.label] = Cell(accepted, f"Observed FMR: {observed}\n{hindsight}")
    return heading, tiles


def list_findings(results: Results) -> list[Finding]:
    """Return the report's conclusions in display order."""
    if not results.conditions:
        return _rank_open_set_methods(results) + _assess_duplicates(results)
    findings = [_assess_default_threshold(results), _assess_target_rates(results)]
    findings += _assess_duplicates(results) + _assess_groups(results)
    findings += [_compare_method(results, name) for name in results.methods.main if name != "dgr"]
    findings += _find_better_variants(results) + _rank_open_set_methods(results)
    if (subject_count := results.conditions[0].metrics["people"]) < MIN_RELIABLE_SUBJECTS:
        evidence = f"With {subject_count} subjects, all metrics and intervals are imprecise."
        findings.append(Finding("The test set is small.", evidence))
    return findings


def _describe_conditions(conditions: Sequence[Condition]) -> str:
    fractions = [format_rate(condition.fraction) for condition in conditions if condition.fraction]
    clean = ["on clean images"] * (len(fractions) < len(conditions))
    return " and ".join(clean + [f"with {format_list(fractions)} occlusion"] * bool(fractions))


def _assess_default_threshold(results: Results) -> Finding:
    defaults = {c: rates for c in results.main_conditions if (rates := c.default_threshold)}
    if not defaults:
        evidence = "Calibrate on more subjects, or request a higher target FMR explicitly."
        return Finding(f"{NO_DEFAULT_THRESHOLD}.", evidence, "bad")
    fnmrs = {condition: rates["false_reject_rate"] for condition, rates in defaults.items()}
    accepted = [f"{format_percent(1 - fnmrs[c])} {_describe_conditions([c])}" for c in fnmrs]
    target = format_rate(next(iter(defaults.values()))["far"])
    evidence = f"At a target FMR of {target}, it accepts {format_list(accepted)}."
    claim = "At its default threshold, the model"
    if failing := [condition for condition, fnmr in fnmrs.items() if fnmr > 0.5]:
        scope = "" if failing == list(fnmrs) else f" {_describe_conditions(failing)}"
        return Finding(f"{claim} rejects most genuine pairs{scope}.", evidence, "bad")
    return Finding(f"{claim} accepts at least half of the genuine pairs.", evidence)


def _iter_observed_rates(results: Results) -> Iterator[tuple[float | None, float, str, str]]:
    """Yield (observed rate, target rate, rate name, context) for each such pair in the report."""
    for condition in results.conditions:
        context = f"for {condition.label.lower()} probes"
        for target, observed in condition.metrics["false_accept_rate"].items():
            yield observed, float(target), "FMR", context
        if default := condition.default_threshold:
            yield default["false_accept_rate"], default["far"], "FMR", context
    for name, metrics in results.metrics.get("stated_rates", {}).items():
        context = f"with {IMPOSTOR_CONDITIONS[name].lower()}"
        for key, rate_name in (("pairs", "FMR"), ("galleries", "FPIR")):
            for rates in metrics[key].values():
                yield rates["realised"], rates["stated"], rate_name, context
    for condition, galleries in results.galleries_by_condition.items():
        for size, gallery in galleries.items():
            if dgr := gallery.get("dgr"):
                context = f"for {condition.label.lower()} probes ({format_gallery_size(size)})"
                yield dgr["fpir"], dgr["stated_fpir"], "FPIR", context


def _assess_target_rates(results: Results) -> Finding:
    """Judge all protocols by their single worst case, so that no two findings can disagree."""
    measured = [
        (observed, target, rate_name, context)
        for observed, target, rate_name, context in _iter_observed_rates(results)
        if observed is not None
    ]
    if not measured:
        evidence = "The calibration set or the test set is too small for the requested rates."
        return Finding("The target rates could not be checked.", evidence)
    observed, target, rate_name, context = max(measured, key=lambda entry: entry[0] / entry[1])
    evidence = (
        f"The worst case is an observed {rate_name} of {format_percent(observed)} for a target of "
        f"{format_rate(target)}, {context}."
    )
    if observed > target:
        return Finding("The model accepts more impostors than its target rate.", evidence, "bad")
    return Finding("Every observed FMR and FPIR is within its target.", evidence, "good")


def _assess_duplicates(results: Results) -> list[Finding]:
    if not results.duplicates:
        return []
    evidence = (
        f"Test images affected: {len(results.duplicates):,}. Their subjects may be in both splits "
        "under different names, which makes the metrics optimistic. The Data section lists them."
    )
    return [Finding("Some test images have a duplicate in another split.", evidence, "bad")]


def _assess_groups(results: Results) -> list[Finding]:
    """A difference counts only if the intervals of the two groups do not overlap."""
    by_group = results.conditions[0].metrics.get("by_group", {})
    if not (ratios := by_group.get("worst_ratio")):
        return []
    column, evidence = by_group["column"], describe_ratios(by_group)
    differing = [key.upper() for key, each in ratios.items() if each.get("interval", [0])[0] > 1]
    if differing:
        claim = f"On clean images, groups by “{column}” differ in {format_list(differing)}."
        return [Finding(claim, evidence, "bad")]
    claim = f"On clean images, groups by “{column}” do not differ significantly."
    return [Finding(claim, evidence)]


def _compare_method(results: Results, name: str) -> Finding:
    """A gain counts only if its paired interval excludes zero."""
    metric, methods = results.ranking_metric, results.methods
    gains = {c: gain for c in results.unmasked_conditions if (gain := c.compute_gain(name, metric))}
    signs = {gain.sign for gain in gains.values()}
    label = methods.get_label(name)
    other = f"the {label.lower()}" if name in {"backbone", methods.control} else label
    sentences = []
    for sign, sentence in GAIN_SENTENCES.items():
        if conditions := [condition for condition, gain in gains.items() if gain.sign == sign]:
            sizes = sorted(abs(gains[condition].value) for condition in conditions)
            span = " to ".join(dict.fromkeys(format_points(sizes[end])[1:] for end in (0, -1)))
            scope, metric_name = _describe_conditions(conditions), format_metric_name(metric)
            sentences.append(sentence.format(metric=metric_name, span=span, conditions=scope))
    if name == methods.control and results.frozen_backbone:
        sentences.append("The backbone was frozen, so this control had no trainable parameters.")
    evidence, prefix = " ".join(sentences), "At hindsight thresholds, DGR"
    if {1, -1} <= signs:
        return Finding(f"{prefix} has mixed results against {other}.", evidence)
    scope = " in some conditions" if 0 in signs else ""
    if 1 in signs:
        return Finding(f"{prefix} outperforms {other}{scope}.", evidence, "good")
    if -1 in signs:
        return Finding(f"{prefix} underperforms {other}{scope}.", evidence, "bad")
    return Finding(f"{prefix} does not differ significantly from {other}.", evidence)


def _find_better_variants(results: Results) -> list[Finding]:
    sentences = []
    for name in results.methods.variants:
        gains = {c: c.compute_gain(name, results.ranking_metric) for c in results.main_conditions}
        if conditions := [condition for condition, gain in gains.items() if gain and gain.sign < 0]:
            label, scope = results.methods.get_label(name), _describe_conditions(conditions)
            sentences.append(f"“{label}” is significantly better {scope}.")
    variants = "a variant outperforms" if len(sentences) == 1 else "several variants outperform"
    claim = f"At hindsight thresholds, {variants} DGR as configured."
    return [Finding(claim, " ".join(sentences), "bad")] if sentences else []


def _rank_open_set_methods(results: Results) -> list[Finding]:
    if not (size := results.largest_gallery_size):
        return []
    gallery, get_label = results.galleries[size], results.methods.get_label
    aucs = {name: each["auc"] for name, each in gallery.items() if not name.startswith(Z_STUDY)}
    best_names = [name for name in aucs if f"{aucs[name]:.4f}" == f"{max(aucs.values()):.4f}"]
    others = [
        f"{get_label(name)} {aucs[name]:.4f}"
        for name in ("dgr", "siamese", "nearest_neighbour")
        if name in aucs and name not in best_names
    ]
    best = gallery[best_names[0]]
    comparison = f"; compare {format_list(others)}" if others else ""
    evidence = f"The AUC is {best['auc']:.4f} ± {best['auc_deviation']:.4f}{comparison}."
    labels = format_list([get_label(name) for name in best_names])
    return [Finding(f"Best open-set AUC ({format_gallery_size(size)}): {labels}.", evidence)]
