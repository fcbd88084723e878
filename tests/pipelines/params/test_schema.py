import codecs

import pytest

from veilmatch.errors import SettingsError
from veilmatch_pipelines.params.schema import load_params
from workspaces import edit_params


def build_alias_bomb(template):
    levels = (f"a{n}: &a{n} " + template.replace("@", f"*a{n - 1}") for n in range(1, 25))
    return "\n".join(["a0: &a0 {x: 1}", *levels])


def test_load_params_accepts_bom_crlf_and_tabs(workspace):
    expected = load_params()
    text = (workspace / "params.yaml").read_text(encoding="utf-8")
    edited = text.replace("\n    ", "\n\t\t").replace("\n  ", "\n\n\t").replace("\n", "\r\n")
    (workspace / "params.yaml").write_bytes(codecs.BOM_UTF8 + edited.encode())
    assert load_params() == expected


def test_load_params_accepts_scientific_notation(tmp_path):
    (file := tmp_path / "params.yaml").write_text("train: {learning_rate: 1e-4}")
    assert load_params(file).train.learning_rate == 0.0001


def test_tuning_never_overrides_fixed_value(workspace):
    (best := workspace / "best.json").write_text('{"graph.nodes": 16, "graph.radius": 0.25}')
    edit_params(workspace, {"graph.nodes": 32})
    graph = load_params().with_tuned_values(best).graph
    assert (graph.nodes, graph.radius) == (32, 0.25)


@pytest.mark.parametrize(
    "text",
    [
        "graph: &g\n  nodes: *g",
        "seed: &s [*s]",
        "graph: &g {<<: *g}",
        build_alias_bomb("{a: @, b: @, c: @}"),
        build_alias_bomb("[@, @, @]"),
        build_alias_bomb("{<<: [@, @, @]}"),
    ],
    ids=["mapping_cycle", "list_cycle", "merge_cycle", "mappings", "lists", "merges"],
)
def test_load_params_rejects_unbounded_aliases(tmp_path, text):
    (file := tmp_path / "params.yaml").write_text(text)
    with pytest.raises(SettingsError, match=r"params\.yaml.*alias"):
        load_params(file)


def test_load_params_accepts_ordinary_aliases(tmp_path):
    (file := tmp_path / "params.yaml").write_text(
        "backbone: &network {name: iris}\nfeatures: {<<: *network, enabled: true}\n"
        "seed: &seed 3\nsplits: {seed: *seed}"
    )
    params = load_params(file)
    assert (params.features.name, params.splits.seed) == ("iris", 3)
