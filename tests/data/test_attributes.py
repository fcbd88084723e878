import logging

import numpy as np
import pytest

from veilmatch.data.attributes import GroupLabels
from veilmatch.data.manifest import Manifest, read_labeled_directory
from veilmatch.errors import DataError, SettingsError

KEYS = np.array(["c.jpg", "a.jpg", "b.jpg"], object)


@pytest.fixture
def read_attributes(tmp_path):
    def read(header, *cells):
        for key in KEYS:
            (tmp_path / key).write_text(key)
        rows = [f"{key},{key[0]},{text}" for key, text in zip(KEYS, cells, strict=True)]
        (file := tmp_path / "m.csv").write_text("\n".join([f"path,identity,{header}", *rows]))
        read_labeled_directory(file, layout="manifest").write(tmp_path / "out")
        return Manifest.read_attributes(tmp_path / "out")

    return read


def test_other_columns_become_groups_and_are_reported(read_attributes, caplog):
    with caplog.at_level(logging.INFO, "veilmatch"):
        table = read_attributes("Mask Type,spilt,eye,path", "None,x,L,y", "NA,x,R,", " N95 ,x,R,")
    groups = GroupLabels.build(table, "mask_type", KEYS)
    assert (groups.column, groups.names) == ("Mask Type", ["N95", "None"])
    assert groups.indices.tolist() == [1, -1, 0]
    assert GroupLabels.build(table, "eye", KEYS).names == ["left", "right"]
    [message] = caplog.messages
    assert "splits: Mask Type, column 6, spilt." in message
    assert "If 'spilt' means 'split', rename it." in message


def test_unusable_column_raises(read_attributes):
    table = read_attributes("sex,age", "F,", "f,3", "M,")
    with pytest.raises(SettingsError, match=r"'site'.* Choose from age, sex"):
        GroupLabels.build(table, "site", KEYS)
    with pytest.raises(DataError, match="both 'F' and 'f'"):
        GroupLabels.build(table, "sex", KEYS)
    with pytest.raises(DataError, match="empty for every test image"):
        GroupLabels.build(table, "age", KEYS[:1])
    with pytest.raises(SettingsError, match="CSV manifest"):
        GroupLabels.build(read_attributes("", "", "", ""), "sex", KEYS)
