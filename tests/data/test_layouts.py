import time
import unicodedata
from pathlib import Path

import pytest

from veilmatch.data.layouts import LAYOUTS
from veilmatch.data.layouts.base import Dataset
from veilmatch.data.manifest import read_labeled_directory
from veilmatch.errors import DataError


def read_labels(layout, root, variant=None):
    entries = LAYOUTS[layout].read(Dataset(root, variant))
    return {entry.key: (entry.identity, entry.subject, entry.pick) for entry in entries}


@pytest.mark.parametrize("wrapper", ["", "images/", "export/images/"])
def test_wrapper_directories_are_ignored(make_tree, wrapper):
    decomposed = unicodedata.normalize("NFD", "김 Zoë")
    names = [f"{decomposed}/1.jpg", "<b>/2019/1.jpg", "<b>/2020/1.jpg", "loose.jpg"]
    assert read_labels(
        "folders", make_tree(*(wrapper + name for name in names), "__MACOSX/x/1.jpg")
    ) == {
        "김 Zoë/1.jpg": ("김 Zoë", "김 Zoë", None),
        "<b>/2019/1.jpg": ("<b>", "<b>", None),
        "<b>/2020/1.jpg": ("<b>", "<b>", None),
    }


def test_single_subject_is_not_a_wrapper(make_tree):
    labels = read_labels("folders", make_tree("Ada/1.jpg", "Ada/2.jpg", "Ada/old/1.jpg"))
    assert list(labels.values()) == [("Ada", "Ada", None)] * 3


FACES = {
    "casia-webface": (
        ["CASIA-WebFace/0000045/001.jpg"],
        {"0000045/001.jpg": ("0000045", "0000045", "central")},
    ),
    "pubfig83": (["pubfig83/Ada L/12.jpg"], {"Ada L/12.jpg": ("Ada L", "Ada L", "central")}),
    "orl": (["pkg/s10/1.pgm", "pkg/s10/target.jpg"], {"s10/1.pgm": ("s10", "s10", None)}),
}
IRISES = {
    "iitd": (
        ["IITD Database/014/01_L.bmp", "IITD Database/014/06_R.bmp", "Normalized/014_1.bmp"],
        {"014/01_L.bmp": ("014_L", "014", None), "014/06_R.bmp": ("014_R", "014", None)},
    ),
    "casia-lamp": (
        ["Lamp/102/L/S2102L08.jpg", "Lamp/102/R/S2102R01.JPG"],
        {"102/S2102L08.jpg": ("102_L", "102", None), "102/S2102R01.JPG": ("102_R", "102", None)},
    ),
    "casia-distance": (
        ["Distance/007/S4007D00.jpg"],
        {"007/S4007D00.jpg#1": ("007_R", "007", 1), "007/S4007D00.jpg#2": ("007_L", "007", 2)},
    ),
    "casia-m1-s2": (
        ["CASIA-Iris-M1-S2/0001/20_01.jpg", "CASIA-Iris-M1-S2/0002/L/01.jpg"],
        {
            "0001/20_01.jpg#1": ("0001_R", "0001", 1),
            "0001/20_01.jpg#2": ("0001_L", "0001", 2),
            "0002/L/01.jpg": ("0002_L", "0002", None),
        },
    ),
    "nd-crosssensor": (
        ["LG4000/left/04233d17.tiff", "LG2200/left/04233d18.tiff"],
        {"04233/04233d17.tiff": ("04233_L", "04233", None)},
    ),
}


@pytest.mark.parametrize("layout", FACES | IRISES)
def test_published_layouts(make_tree, layout):
    names, expected = (FACES | IRISES)[layout]
    assert read_labels(layout, make_tree(*names)) == expected


@pytest.mark.parametrize("layout", IRISES)
def test_iris_detects_each_published_layout(make_tree, layout):
    names, expected = IRISES[layout]
    assert read_labels("iris", make_tree(*names)) == expected


def test_iris_reads_subject_directories(make_tree):
    root = make_tree("Al/Left/1.png", "Al/2_R.png", "Bo_L/1.png", "Cy/blur.png", "007/01_L.png")
    assert read_labels("iris", root) == {
        "Al/Left/1.png": ("Al_L", "Al", None),
        "Al/2_R.png": ("Al_R", "Al", None),
        "Bo_L/1.png": ("Bo_L", "Bo", None),
        "Cy/blur.png": ("Cy", "Cy", None),
        "007/01_L.png": ("007_L", "007", None),
    }
    with pytest.raises(DataError, match="some of Al's images specify an eye"):
        read_labels("iris", make_tree("Al/3.png"))


def test_iris_rejects_mixed_datasets(make_tree):
    with pytest.raises(DataError, match="casia-lamp, casia-distance"):
        read_labels("iris", make_tree(*IRISES["casia-lamp"][0], *IRISES["casia-distance"][0]))


def test_nd_reads_eye_and_sensor_from_metadata(make_tree):
    root = make_tree("images/04233d1.tiff", "images/04233d2.tiff")
    with pytest.raises(DataError, match="which eye"):
        read_labels("nd-crosssensor", root)
    rows = "sequenceid,eye,sensor\n04233d1,Right,LG4000\n04233d2,Left,LG2200"
    (root / "meta.csv").write_text(rows)
    assert read_labels("nd-crosssensor", root) == {"04233/04233d1.tiff": ("04233_R", "04233", None)}


def test_frgc_reads_signature_sets_of_variant(make_tree):
    root = make_tree(*(f"nd1/Spring2003/04202d{n}.JPG" for n in range(1, 5)))
    signature_directory = root / "BEE_DIST/FRGC1.0/signature_sets/experiments"
    signature_directory.mkdir(parents=True)
    with pytest.raises(DataError, match="signature sets of experiment 4"):
        read_labels("frgc", root)
    for name, n in {"1_Gallery": 1, "1_Probe": 2, "4_Gallery": 1, "4_Probe": 3}.items():
        (signature_directory / f"FRGC_Exp_1.0.{name}.xml").write_text(
            '<biometric-signature-set xmlns="urn:sigset"><biometric-signature name="nd1S04202">'
            f'<presentation file-name="data/nd1/Spring2003/04202d{n}.jpg"/>'
            "</biometric-signature></biometric-signature-set>"
        )
    assert list(read_labels("frgc", root, "1")) == [
        "nd1S04202/04202d1.JPG",
        "nd1S04202/04202d2.JPG",
    ]
    assert list(read_labels("frgc", root, "4")) == [
        "nd1S04202/04202d1.JPG",
        "nd1S04202/04202d3.JPG",
    ]


CSV = "path,identity,split\na/é.jpg,007,train\nb/1.jpg,Zoë,test\n"


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n").replace("/", "\\"),
        "sep=;\nMy images;;\n;;\n" + CSV.replace(",", ";") + ";;\n",
        CSV.replace(",", "\t"),
        CSV.replace(",", " , ").replace("ë", "e\u0308"),
        '"Split","Notes","Identity","File Name"\nTrain,"a,\nb",007,./a/é.jpg\nTEST,,Zoë,b/1.jpg',
    ],
)
def test_csv_manifest_dialects(make_tree, text):
    root = make_tree("a/e\u0301.jpg", "b/1.jpg")
    (root / "manifest.csv").write_bytes(text.encode())
    for source in (root, root / "manifest.csv"):
        entries = LAYOUTS["manifest"].read(Dataset(source))
        assert [(e.key, e.identity, e.split, e.path.is_file()) for e in entries] == [
            ("a/é.jpg", "007", "train", True),
            ("b/1.jpg", "Zoë", "test", True),
        ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/1.jpg,Ada", "header"),
        (CSV + "c/1.jpg,,train", "line 4: the identity is missing"),
        (CSV + "c/1.jpg,ZOË,train", "line 4: the identity 'ZOË' looks like 'Zoë'"),
        (CSV + "c/1.jpg,Cy,dev", "line 4: split is 'dev'"),
        (CSV + "c/1.jpg,Doe, Cy,train", "line 4: the row has more cells"),
        (CSV + 'c/1.jpg,"Cy,train\nd/1.jpg,Di,train\n', "line 4: .* quotes"),
        ("path,identity,eye\n1.jpg,Ada,L\n2.jpg,Ada,R", "line 3: Ada has another subject or eye"),
        ("path,identity,pick\n1.jpg,Ada,0", "line 2: pick"),
        ("path,identity,pick\n1.jpg,Ada,1.5", "line 2: pick is '1.5'"),
        ("path,identity\n1.jpg,#N/A", "line 2: the identity is missing; got '#N/A'"),
        ("path,identity\n1.jpg,7\n2.jpg,7.0", "line 3: the identity '7.0' looks like '7'"),
    ],
)
def test_csv_manifest_errors_name_the_line(make_tree, text, message):
    (make_tree() / "manifest.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read_labels("manifest", make_tree())


@pytest.mark.parametrize("layout", list(LAYOUTS))
def test_every_layout_rejects_empty_directory(make_tree, layout):
    with pytest.raises(
        DataError, match=r"contains no images|manifest\.csv|signature sets|\.bin file"
    ):
        read_labeled_directory(make_tree(".DS_Store"), None, layout)


def test_documented_reader_example(make_tree, monkeypatch):
    document = (Path(__file__).parents[2] / "docs/datasets.md").read_text(encoding="utf-8")
    code = make_tree(root="code")
    (code / "yale.py").write_text(document.split("```python")[1].split("```")[0])
    monkeypatch.syspath_prepend(code)
    monkeypatch.setitem(LAYOUTS.paths, "yale", "yale:YALE")
    manifest = read_labeled_directory(
        make_tree("subject01.happy", "subject02.sad.gif"), None, "yale"
    )
    assert manifest.photos["identity"].to_pylist() == ["subject01", "subject02"]


NAME_VARIANTS = ["Ada L", "Ada\xa0L", "\ufeffAda L", "Ada  L\u200b"]


@pytest.mark.parametrize(("layout", "identity"), [("folders", "Ada L"), ("iris", "Ada L_R")])
def test_directory_name_variants_are_one_subject(make_tree, layout, identity):
    root = make_tree(*(f"{name}/R/{n}.png" for n, name in enumerate(NAME_VARIANTS)), "Bo/R/1.png")
    labels = read_labels(layout, root)
    assert [labels[f"Ada L/R/{n}.png"] for n in range(4)] == [(identity, "Ada L", None)] * 4


def test_csv_manifest_name_variants_are_one_subject(make_tree):
    root = make_tree("0.jpg")
    rows = [f"{n}.jpg\u200e,{name}" for n, name in enumerate(NAME_VARIANTS)]
    (root / "manifest.csv").write_text("\n".join(["path,identity\u200b", *rows]))
    labels = read_labels("manifest", root)
    assert list(labels.values()) == [("Ada L", "Ada L", None)] * 4
    assert "0.jpg" in labels


def test_csv_manifest_from_data_frame(make_tree):
    root = make_tree()
    header = ",path,identity,subject,split,pick\n"
    (root / "manifest.csv").write_text(header + "0,x.png,Nan,NaN,NA,3.0\n1,y.png,7,,<NA>,nan\n")
    assert read_labels("manifest", root) == {
        "x.png#3": ("Nan", "Nan", 3),
        "y.png": ("7", "7", None),
    }


def test_deep_wrapper_directories_are_read_quickly(make_tree):
    root = make_tree(*("d/" * 300 + f"{name}/{n}.jpg" for name in "ab" for n in range(50)))
    start = time.process_time()
    assert {labels[0] for labels in read_labels("folders", root).values()} == {"a", "b"}
    assert time.process_time() - start < 1
