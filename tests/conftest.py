import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("VEILMATCH_SHARED", ROOT.parent / "shared")).resolve()

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["DVC_NO_ANALYTICS"] = "1"
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

WEIGHTS_DIRECTORY = ROOT / ".cache" / "test-weights"
INFERENCE_TESTS = ("artifacts", "cli", "export", "inference", "test_base_install.py")

pytest_plugins = ["recognizer_fixtures"]


def pytest_configure(config):
    """Keep veilmatch's caches out of the user's cache directory, but reuse Hugging Face's."""
    if not os.environ.get("XDG_CACHE_HOME"):
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
        directory = tempfile.TemporaryDirectory(prefix="veilmatch-tests-")
        config.add_cleanup(directory.cleanup)
        os.environ["XDG_CACHE_HOME"] = directory.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Make two groups of similar duration for pytest-xdist. Only one builds the small models."""
    for item in items:
        name = item.path.relative_to(ROOT / "tests").parts[0]
        uses_models = name in INFERENCE_TESTS or {"face_model", "iris_model"} & {*item.fixturenames}
        item.add_marker(pytest.mark.xdist_group("inference" if uses_models else "training"))


def write_test_weights(tool, directory):
    """Run one of the shared tools, unless an earlier run has cached its output."""
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not (stamp := directory.with_suffix(".done")).exists():
            subprocess.run([sys.executable, SHARED / "tools" / tool, directory], check=True)
            stamp.touch()
    return directory


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real datasets: lfw, mfr2, orl, iitd and iitd-strips."""
    if not (SHARED / "data").is_dir():
        pytest.skip(f"real data is not at {SHARED}; set VEILMATCH_SHARED")
    return SHARED / "data"


@pytest.fixture(scope="session")
def facenet_weights(shared_data):
    """Pretrained FaceNet weights (CASIA-WebFace), converted once and cached between runs."""
    directory = write_test_weights("facenet-test-weights", WEIGHTS_DIRECTORY / "facenet")
    return directory / "facenet-casia-webface.pt"


@pytest.fixture(scope="session")
def insightface_pack(shared_data):
    """A directory with InsightFace's smallest detector and recognizer, cached between runs."""
    return write_test_weights("insightface-test-weights", WEIGHTS_DIRECTORY / "insightface")


@pytest.fixture(scope="session")
def pretrained_model(insightface_pack, tmp_path_factory):
    """The directory of the default model."""
    from veilmatch import import_model

    return import_model(insightface_pack, tmp_path_factory.mktemp("pretrained")).directory


@pytest.fixture(scope="session")
def face_model(shared_data, facenet_weights):
    """A small real model directory: the `facenet` recipe, briefly trained, from LFW folds 1-5."""
    if directory := os.environ.get("VEILMATCH_TEST_MODELS"):
        return Path(directory, "face")
    from small_models import get_face_model

    return get_face_model(shared_data, facenet_weights)


@pytest.fixture(scope="session")
def iris_model(shared_data):
    """A small real model directory: the iris network, briefly trained on IITD subjects 1-45."""
    if directory := os.environ.get("VEILMATCH_TEST_MODELS"):
        return Path(directory, "iris")
    from small_models import get_iris_model

    return get_iris_model(shared_data)
