import json

import pytest

from veilmatch.errors import VeilmatchError
from veilmatch_pipelines.cli.summary import format_summary
from veilmatch_pipelines.workspace import outputs


def test_summary_lists_default_threshold_before_hindsight_metrics(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(VeilmatchError, match="dvc repro"):
        format_summary()
    dgr = {"eer": 0.1, "tpr_at_fpr": {"0.01": 0.71, "0.001": None}}
    default = {"far": 0.01, "threshold": 2, "false_accept_rate": 0.0002, "false_reject_rate": 0.97}
    search = {"auc": 0.9, "tpir_at_fpir": {"0.01": 0.8}}
    own_rates = {"stated_fpir": 0.05, "fpir": 0.01, "tpir": 0.4}
    metrics = {
        "verification": {
            "clean": {"dgr": dgr, "default_threshold": default},
            "occluded_30": {"dgr": dgr, "default_threshold": None},
        },
        "open_set": {"5": {"dgr": search | own_rates, "siamese": search}, "20": None},
    }
    outputs.METRICS.parent.mkdir()
    outputs.METRICS.write_text(json.dumps(metrics))
    headline, hindsight = (
        [" ".join(line.split()) for line in part.splitlines() if line]
        for part in format_summary().split("At hindsight thresholds")
    )
    assert headline[1:] == [
        "Verification Target FMR Observed FMR Genuine accepted",
        "clean 1% 0.020% 3.0%",
        "occluded_30 - - -",
        "Gallery Target FPIR Observed FPIR TPIR",
        "5 5% 1.0% 40.0%",
    ]
    assert {"clean dgr 10.0% 71.0% -", "5 siamese 0.900 80.0%"} <= set(hindsight)
