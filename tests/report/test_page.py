import re
from dataclasses import replace
from html import unescape

import pytest
from PIL import Image

from veilmatch.core.config import DgrConfig, GraphSettings, MatchingSettings
from veilmatch.report.page import render_report
from veilmatch.report.results import Example, Results
from veilmatch.report.sections import inputs, open_set, variants, verification
from veilmatch.report.sections.thresholds import build_thresholds_section
from veilmatch.report.style import format_percent, format_sentence
from veilmatch.report.summary import build_tiles, list_findings

MARKUP_TEXT = "<script>alert('김 {{ 7*7 }}')</script>"
CONFIGS = {
    "dgr": DgrConfig(),
    "backbone_trained": DgrConfig(graph=GraphSettings(enabled=False)),
    "few": DgrConfig(graph=GraphSettings(nodes=8)),
    "many": DgrConfig(graph=GraphSettings(nodes=128)),
    "no_se": DgrConfig(graph=GraphSettings(squeeze_excite=False)),
    "no_dynamic_matching": DgrConfig(matching=MatchingSettings(dynamic=False)),
}
NOISES = dict.fromkeys(CONFIGS, 0.7) | {"backbone": 0.95, "few": 0.8, "no_se": 0.5, "uninet": 0.85}


def build_results(simulation, noises, **settings):
    conditions, curves = simulation.evaluate_pairs(noises, **settings)
    metrics = {"verification": conditions, "open_set": {}}
    return Results(title="t", subject="face", metrics=metrics, verification_curves=curves)


def build_full_results(simulation):
    extra_noise = {"clean": 0, "occluded_30": 0.1, "occluded_12_5": 0.03, "masked_30": 0.05}
    noises = {
        c: {name: s + extra for name, s in NOISES.items()} for c, extra in extra_noise.items()
    }
    results = build_results(simulation, noises)
    galleries, reasons, curves = simulation.evaluate_searches(
        {"dgr": 0.7, "siamese": 0.9, "siamese_P2": 1, "siamese_z8": 0.8, "nearest_neighbour": 0.75},
        gallery_sizes=(5, 39),
        known_shares=(0.5,),
    )
    reports = [{"step": 10 * n, "validation_tpr": 0.2 * n} for n in (1, 2, 3)]
    trials = [
        {"values": {"graph.nodes": 8}, "history": reports[:1], "stopped_early": True},
        {"values": {"graph.nodes": 32}, "history": reports, "stopped_early": False},
    ]
    return replace(
        results,
        title=MARKUP_TEXT,
        note=MARKUP_TEXT,
        metrics=results.metrics | {"open_set": galleries, "reasons": {"open_set": reasons}},
        open_set_curves=curves,
        designs=CONFIGS,
        vector_size=256,
        history={"dgr": [{"step": 1, "loss": 2}, {"step": 2, "loss": 1, "validation_tpr": 0.5}]},
        trials={"dgr": trials, "siamese": []},
        best_values={"dgr": {"graph.nodes": 32}, "siamese": {}},
        examples=[Example(MARKUP_TEXT, True, False, Image.new("RGB", (8, 8)))],
        splits={"test": {"people": 1, "identities": 1, "photos": 3}},
        rejected=[
            {"key": MARKUP_TEXT, "split": "test", "code": "not_found", "reason": MARKUP_TEXT}
        ],
        settings={"seed": 0, "data": {"source": MARKUP_TEXT}},
    )


@pytest.fixture(scope="module")
def results(simulation):
    return build_full_results(simulation)


@pytest.fixture(scope="module")
def page(results):
    return render_report(results)


@pytest.fixture
def clean_results(simulation):
    return build_results(simulation, {"clean": {"dgr": 0.7, "backbone": 0.8}})


def create_impostor_metrics():
    return {
        name: {
            "failed": 0.0,
            "pairs": {str(rate): {"stated": rate, "realised": 0.0} for rate in (0.01, 0.001)},
            "galleries": {"5": {"stated": 0.01, "realised": 0.0}},
        }
        for name in ("clean", "same_mask")
    }


def get_headings(page):
    return re.findall("<h2>(.*?)</h2>", page)


def get_row(table, label, group=""):
    return next(cells[1:] for cells in table.groups[group] if cells[0].text == label)


def test_full_run_renders_every_section(page):
    assert get_headings(page) == [
        *("Target and observed rates", "Verification", "Occlusion sweep", "ROC and DET curves"),
        *("Masking strategy", "Example matches", "Ablations", "Number of nodes", "Open set"),
        *("Training", "Tuning", "Data", "Settings"),
    ]
    assert "false non-match" in page


def test_user_text_is_escaped_and_page_is_self_contained(page):
    assert "<script" not in page
    assert unescape(page).count(MARKUP_TEXT) == 8
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:src|href)="(.*?)"', page))


def test_null_metric_shows_reason(results, page):
    assert "A rate of 0.01% needs 100,000 impostor pairs, and there are 19,500." in page
    reasons = (
        results.metrics["reasons"]["open_set"]["39"],
        results.metrics["open_set"]["5"]["dgr"]["reasons"]["0.001"],
        results.metrics["verification"]["clean"]["reasons"]["0.0001"],
    )
    assert all(format_sentence(reason) in unescape(page) for reason in reasons)


def test_empty_sections_are_omitted_and_output_is_deterministic(clean_results):
    page = render_report(clean_results)
    assert get_headings(page) == ["Target and observed rates", "Verification", "ROC and DET curves"]
    assert render_report(clean_results) == page


def test_verification_tables_match_metrics(results):
    metrics = results.metrics["verification"]["occluded_30"]
    tpr = {name: metrics[name]["tpr_at_fpr"]["0.001"] for name in NOISES}
    table, *_, fnmr_block = verification.build_verification_section(results).blocks
    assert list(table.groups) == ["Clean", "12.5% occluded", "30% occluded"]
    eer, _, cell, null, gain = get_row(table, "UniNet", "30% occluded")
    assert eer.text == format_percent(metrics["uninet"]["eer"])
    assert cell.text == format_percent(tpr["uninet"])
    assert null.reason
    assert gain.text == f"▲ {100 * (tpr['dgr'] - tpr['uninet']):+.1f}"
    fnmr = get_row(fnmr_block.blocks[0], "UniNet", "30% occluded")[1]
    low, high = map(float, fnmr.detail.split("–"))
    assert fnmr.text == format_percent(1 - tpr["uninet"])
    assert low < 100 * (1 - tpr["uninet"]) < high


def test_ten_fold_accuracy_is_shown_if_measured(clean_results):
    for name in ("dgr", "backbone"):
        clean_results.conditions[0].metrics[name].update(accuracy=0.9875, accuracy_deviation=0.004)
    (cell,) = get_row(verification.build_verification_section(clean_results).blocks[1], "DGR")
    assert (cell.text, cell.detail) == ("98.75%", "± 0.40")


def test_variant_labels_describe_changed_settings(results):
    counts = variants.build_node_count_section(results).blocks[0].groups[""]
    assert [(cells[0].text, cells[0].detail) for cells in counts] == [
        ("8 nodes", "dimension 512"),  # the paper's Table 4
        ("32 nodes (DGR)", "dimension 1,280"),
        ("128 nodes", "dimension 4,352"),
    ]
    by_tpr, collapsible = variants.build_ablations_section(results).blocks
    for table in (by_tpr, collapsible.blocks[0]):  # a lower EER is a gain, like a higher TPR
        assert get_row(table, "No squeeze-and-excitation")[1].text.startswith("▼ −")


def test_open_set_section_has_both_protocols_and_z_study(results):
    _, by_number, by_fraction, study, *_ = open_set.build_open_set_section(results).blocks
    metrics = results.metrics["open_set"]
    cell = get_row(by_number, "Siamese (P2, z = 2)", "AUC")[0]
    assert cell.text == f"{metrics['5']['siamese_P2']['auc']:.4f}"
    assert by_fraction.columns == ["Method", "50% enrolled"]
    assert (
        get_row(study, "Siamese (P1, z = 8)")[2].text
        == f"{metrics['50%']['siamese_z8']['auc']:.4f}"
    )


@pytest.mark.parametrize(
    ("clean", "occluded", "claim"),
    [
        (1.1, 1.1, "outperforms the stock backbone."),
        (0.4, 0.4, "underperforms the stock backbone."),
        (0.8, 0.8, "does not differ significantly from the stock backbone."),
        (0.8, 1.1, "outperforms the stock backbone in some conditions."),
        (0.4, 1.1, "has mixed results against the stock backbone."),
    ],
)
@pytest.mark.parametrize("rate", [0.001, 1e-6], ids=["by TPR", "by EER"])
def test_comparison_finding_follows_metrics(simulation, clean, occluded, claim, rate):
    noises = {"clean": clean, "occluded_50": occluded}
    noises = {condition: {"dgr": 0.8, "backbone": noise} for condition, noise in noises.items()}
    finding = list_findings(build_results(simulation, noises, rates=(rate,)))[2]
    assert finding.claim == f"At hindsight thresholds, DGR {claim}"


def test_findings_report_better_variant(results):
    evidence = [finding.evidence for finding in list_findings(results)]
    assert any("“No squeeze-and-excitation” is significantly better" in text for text in evidence)


def test_headline_uses_default_threshold_not_hindsight(clean_results):
    metrics = clean_results.conditions[0].metrics
    metrics["dgr"]["tpr_at_fpr"]["0.001"] = 0.71
    metrics["default_threshold"].update(far=0.01, false_accept_rate=0.002, false_reject_rate=0.97)
    heading, tiles = build_tiles(clean_results)
    assert heading == "Genuine pairs accepted at the default threshold (target FMR 1%)"
    assert tiles["Clean"].text == "3.0%"
    assert tiles["Clean"].detail == "Observed FMR: 0.20%\nHindsight TPR at 0.1% FMR: 71.0%"
    finding = list_findings(clean_results)[0]
    assert finding.claim == "At its default threshold, the model rejects most genuine pairs."
    assert finding.evidence == "At a target FMR of 1%, it accepts 3.0% on clean images."
    table = build_thresholds_section(clean_results).blocks[0]
    assert [cell.text for cell in get_row(table, "Clean")] == ["3.0%", "97.0%", "0.20%"]
    metrics["default_threshold"].update(false_accept_rate=None, false_reject_rate=0.25)
    assert "Observed FMR: too few impostor pairs" in build_tiles(clean_results)[1]["Clean"].detail
    assert "accepts at least half" in list_findings(clean_results)[0].claim


def test_headline_has_no_value_without_default_threshold(clean_results):
    clean_results.conditions[0].metrics["default_threshold"] = None
    assert build_tiles(clean_results)[1]["Clean"].text == "n/a"
    assert "too small for a default threshold" in list_findings(clean_results)[0].claim
    assert "Default threshold" not in render_report(clean_results)


@pytest.mark.parametrize("source", ["target", "default", "clean", "same_mask", "gallery", "search"])
def test_single_finding_covers_every_observed_rate(clean_results, source):
    metrics, clean = clean_results.metrics, clean_results.conditions[0].metrics
    metrics["stated_rates"] = impostors = create_impostor_metrics()
    search = {"stated_fpir": 0.01, "fpir": 0.0}
    metrics["open_set_occluded"] = {"occluded_30": {"5": {"dgr": search}}}
    clean["default_threshold"]["far"] = 0.01
    assert "Every observed FMR and FPIR is within" in list_findings(clean_results)[1].claim
    rates, key = {
        "target": (clean["false_accept_rate"], "0.01"),
        "default": (clean["default_threshold"], "false_accept_rate"),
        "clean": (impostors["clean"]["pairs"]["0.01"], "realised"),
        "same_mask": (impostors["same_mask"]["pairs"]["0.01"], "realised"),
        "gallery": (impostors["same_mask"]["galleries"]["5"], "realised"),
        "search": (search, "fpir"),
    }[source]
    rates[key] = 0.02
    (finding,) = [each for each in list_findings(clean_results) if "target" in each.claim]
    assert finding.claim == "The model accepts more impostors than its target rate."
    assert "of 2.0% for a target of 1%" in finding.evidence


def test_impostor_table_columns_name_their_rates(clean_results):
    clean_results.metrics["stated_rates"] = create_impostor_metrics()
    assert build_thresholds_section(clean_results).blocks[-1].columns == [
        *("Condition", "FMR, target 1%", "FMR, target 0.1%", "FPIR, 5 subjects", "Failed pairs")
    ]


def test_findings_mention_frozen_control(results):
    for frozen in (False, True):
        actual = list_findings(replace(results, frozen_backbone=frozen))
        assert any("no trainable parameters" in finding.evidence for finding in actual) == frozen


def test_signed_url_is_redacted(results):
    settings = {"data": {"source": "https://me:secret@example.org/a.zip?signature=secret"}}
    (collapsible,) = inputs.build_settings_section(replace(results, settings=settings)).blocks
    assert (
        get_row(collapsible.blocks[0], "data.source", "data")[0].text == "https://example.org/a.zip"
    )


def test_format_percent_never_rounds_to_0_or_100():
    rates = (0, 0.00002, 0.00123, 0.5, 0.9996, 1)
    assert [format_percent(r) for r in rates] == [
        "0.0%",
        "0.0020%",
        "0.12%",
        "50.0%",
        "99.960%",
        "100.0%",
    ]
