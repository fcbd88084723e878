import json
import shutil
import subprocess
import sys

import pytest

from veilmatch import Recognizer
from veilmatch.errors import SettingsError

# An audit hook cannot be removed, so it runs in a child process. It records files that are deleted
# again or created without a name; the test's directory listing covers writes by native code.
SCRIPT = """
import json, os, sys
from veilmatch import Recognizer

def record_write(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write or event in ("os.mkdir", "os.remove", "os.rename", "sqlite3.connect"):
        writes.append(str(arguments[0]))

recognizer, writes = Recognizer.load(sys.argv[1], "cpu"), []
sys.addaudithook(record_write)
print(json.dumps([recognizer.evaluate("images", occlude=0.3), writes]))
"""


def test_evaluation_writes_no_file(iris_model, shared_data, tmp_path, monkeypatch):
    """A process that is killed runs no cleanup, so crops must never be written."""
    for subject in ("050", "051"):
        (directory := tmp_path / "images" / subject).mkdir(parents=True)
        for image in shared_data.glob(f"iitd/{subject}/0[1-3]_*"):
            shutil.copy(image, directory)
    (directory / "04_L.bmp").write_text("not an image")
    for name in ("TMPDIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    expected_paths = set(tmp_path.rglob("*"))
    command = [sys.executable, "-B", "-c", SCRIPT, iris_model]
    metrics, writes = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert writes == []
    assert set(tmp_path.rglob("*")) == expected_paths
    assert metrics["condition"] == "occluded_30"
    assert (metrics["photos"], metrics["failed_photos"], metrics["people"]) == (7, 1, 2)
    assert (metrics["genuine_pairs"], metrics["impostor_pairs"]) == (9, 12)


@pytest.mark.parametrize(
    ("options", "message"), [({"occlude": 1.5}, "got 1.5"), ({"max_photos": 3}, "got 3")]
)
def test_invalid_option_raises(iris_model, tmp_path, options, message):
    with pytest.raises(SettingsError, match=message):
        Recognizer.load(iris_model, "cpu").evaluate(tmp_path, **options)
