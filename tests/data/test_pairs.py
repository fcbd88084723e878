from collections import Counter

import pytest

from veilmatch.data.pairs import read_pairs
from veilmatch.errors import DataError

LFW = "2\t1\nAda\t1\t2\nAda\t1\tBo\t3\nZoë\t4\t12\nZoë\t4\tDee\t1\n"


@pytest.fixture
def parse_pairs(tmp_path):
    def parse_pairs(text, encoding="utf-8"):
        (tmp_path / "pairs.txt").write_bytes(text.encode(encoding))
        return [pair[:4] for pair in read_pairs(tmp_path / "pairs.txt")]

    return parse_pairs


@pytest.mark.parametrize(
    "text",
    [
        LFW,
        "\ufeff" + LFW.replace("\n", "\r\n"),
        "\n# folds\n" + LFW.replace("\n", " \n\t\n"),
        LFW.replace("\t", "   ").strip(),
        LFW.replace("\t1", " 1"),
        LFW.replace("\t", ",").replace("\n", ",\n"),
        LFW.replace("ë", "e\u0308"),
    ],
)
def test_lfw_format_dialects(parse_pairs, text):
    assert parse_pairs(text) == [
        ("Ada/Ada_0001", "Ada/Ada_0002", True, 1),
        ("Ada/Ada_0001", "Bo/Bo_0003", False, 1),
        ("Zoë/Zoë_0004", "Zoë/Zoë_0012", True, 2),
        ("Zoë/Zoë_0004", "Dee/Dee_0001", False, 2),
    ]


def test_paths_with_and_without_labels(parse_pairs):
    text = 'a/1.jpg a\\2.jpg 1\n"a b/1.jpg" ./c/1.jpg 0\na b/1.jpg\tO\'Neil, P/1.jpg\nx,y/1 x,y/2 1'
    assert parse_pairs(text) == [
        ("a/1.jpg", "a/2.jpg", True, 1),
        ("a b/1.jpg", "c/1.jpg", False, 1),
        ("a b/1.jpg", "O'Neil, P/1.jpg", None, 1),
        ("x,y/1", "x,y/2", True, 1),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ada 1 2\n\nAda 1\n", r"pairs.txt, line 3: 'Ada 1' is not a pair"),
        ("a.jpg b.jpg 2", "line 1"),
        ("Ada 1\nAda 1 2", "line 1: 'Ada 1' is not a pair"),
        ("first,second,same\na.jpg,b.jpg,2", "line 2: the label must be 1 or 0; got '2'"),
        ("first,second\na.jpg,", "line 2: a path is missing"),
        ("first,second,same\n", "lists no pairs"),
        (LFW.rsplit("Zoë", 1)[0], "line 1: the header declares 4 pairs, but 3 follow"),
        ("\n\n", "lists no pairs"),
    ],
)
def test_errors_name_the_line(parse_pairs, text, message):
    with pytest.raises(DataError, match=message):
        parse_pairs(text)


def test_non_utf8_file_is_rejected(parse_pairs):
    with pytest.raises(DataError, match="Save it again as UTF-8"):
        parse_pairs(LFW, "utf-16")


def test_published_files(shared_data):
    counts = Counter((pair.fold, pair.same) for pair in read_pairs(shared_data / "lfw/pairs.txt"))
    assert counts == {(fold, same): 300 for fold in range(1, 11) for same in (True, False)}
    assert len(read_pairs(shared_data / "lfw/pairsDevTest.txt")) == 1000
    assert len(read_pairs(shared_data / "mfr2/pairs.txt")) == 848


@pytest.mark.parametrize(
    "text",
    [
        "first,second,same\nx/1.png,x/2.png,1\nx/1.png,y/1.png,0",
        "Trial list\n\nLabel;Image B;Image A;Note\nyes;x/2.png;x/1.png;\nno;y/1.png;x/1.png;blur",
        ",img_1,img_2,is_same\n0,x/1.png,x/2.png,1.0\n1,x/1.png,y/1.png,0.0",
        "one other truth\nx/1.png x/2.png True\nx/1.png y/1.png False",
    ],
)
def test_column_headers(parse_pairs, text):
    assert parse_pairs(text) == [("x/1.png", "x/2.png", True, 1), ("x/1.png", "y/1.png", False, 1)]


@pytest.mark.parametrize("header", ["name,image1,image2", "name,imagenum1,imagenum2,"])
def test_lfw_rows_with_column_header(parse_pairs, header):
    assert parse_pairs(f"{header}\nAl\xa0B\u200b,1,2.0") == [
        ("Al B/Al B_0001", "Al B/Al B_0002", True, 1)
    ]


def test_zero_based_fold_column(parse_pairs):
    pairs = parse_pairs("path1,path2,fold\nx/1,x/2,0\nx/1,y/1,1")
    assert pairs == [("x/1", "x/2", None, 1), ("x/1", "y/1", None, 2)]
