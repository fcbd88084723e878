from veilmatch.report.blocks import Cell, Table
from veilmatch.report.unmeasured import omit_unmeasured


def build_rows(*lines):
    """A cell such as "?x" has no value, for the reason "x"."""
    return [
        [Cell(reason=text[1:]) if text[0] == "?" else Cell(text) for text in line.split()]
        for line in lines
    ]


def test_empty_columns_groups_and_rows_become_notes():
    groups = {
        "AUC": build_rows("a 1 ?size 2", "b ?some ?size 4", "c ?row ?size ?row"),
        "TPIR": build_rows("a ?few ?size ?fewer"),
    }
    actual = omit_unmeasured(Table("", ["Method", "5", "20", "10"], groups))
    assert actual.columns == ["Method", "5", "10"]
    assert actual.groups == {"AUC": build_rows("a 1 2", "b ?some 4")}
    assert actual.omissions == {"20": "Size.", "c": "Row.", "TPIR": "Few. Fewer."}


def test_column_group_is_omitted_only_as_a_whole():
    rows = build_rows("a ?x 1 ?y ?y")
    actual = omit_unmeasured(Table("", list("cABAB"), {"": rows}, column_groups=["1%", "0.1%"]))
    assert (actual.column_groups, actual.groups) == (["1%"], {"": build_rows("a ?x 1")})
    assert actual.omissions == {"0.1%": "Y."}


def test_table_without_any_value_is_reduced_to_notes():
    table = Table("", ["Gallery", "AUC"], {"": build_rows("a ?x")})
    actual = omit_unmeasured(table)
    assert (actual.groups, actual.omissions) == ({}, {"a": "X."})
