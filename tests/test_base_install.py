"""The wheel, installed without extras in a new environment, serves a model without PyTorch."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from format1_models import FIXTURES, open_migrated_model
from workspaces import list_mfr2_images, read_readme_commands

ROOT = Path(__file__).parents[1]
CONSTRAINTS = ROOT / "constraints.txt"
MAX_ENVIRONMENT_BYTES = 700 * 10**6
ENVIRONMENT_VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run_process(*command, cwd, exit_code=0, **variables):
    result = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT_VARIABLES | variables, capture_output=True, text=True
    )
    assert result.returncode == exit_code, result.stderr
    assert "Traceback" not in result.stderr
    return result


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("base-install")
    prefix, python = directory / "environment", directory / "environment" / "bin" / "python"
    run_process(sys.executable, "-m", "venv", "--without-pip", prefix, cwd=directory)
    if uv := shutil.which("uv", path=ROOT / ".cache" / "uv" / "bin") or shutil.which("uv"):
        build = uv, "build", "--wheel", "--python", python, "--out-dir"
        install = uv, "pip", "install", "--compile-bytecode", "--python", python
    else:
        build = sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir"
        install = sys.executable, "-m", "pip", "--python", python, "install"
    run_process(*build, directory, "--build-constraint", CONSTRAINTS, ROOT, cwd=directory)
    [wheel] = directory.glob("*.whl")
    run_process(*install, "--constraint", CONSTRAINTS, wheel, cwd=directory)
    yield prefix
    shutil.rmtree(prefix)


@pytest.fixture
def run_command(environment, tmp_path):
    def run_command(*arguments, exit_code=0):
        return run_process(
            environment / "bin" / "veilmatch",
            *arguments,
            cwd=tmp_path,
            exit_code=exit_code,
            VEILMATCH_MODEL="model",
            XDG_CACHE_HOME=str(tmp_path / "cache"),
        )

    return run_command


@pytest.fixture
def copy_fixture(tmp_path, tmp_path_factory):
    def copy_fixture(modality):
        shutil.copytree(FIXTURES / modality, tmp_path, dirs_exist_ok=True)
        (tmp_path / "model").rename(tmp_path / "format1")
        open_migrated_model(modality, tmp_path_factory).copy_to(tmp_path / "model")

    return copy_fixture


def parse_results(process):
    return [json.loads(line) for line in process.stdout.splitlines()]


def test_environment_is_small_and_has_no_torch(environment):
    code = "import importlib.util as u, veilmatch; print(veilmatch.__file__, u.find_spec('torch'))"
    output = run_process(environment / "bin" / "python", "-c", code, cwd=environment).stdout
    assert output.startswith(str(environment))
    assert output.endswith(" None\n")
    assert sum(path.lstat().st_size for path in environment.rglob("*")) <= MAX_ENVIRONMENT_BYTES


def test_readme_identifies_masked_subject(environment, insightface_pack, shared_data, tmp_path):
    def run_command(*arguments):
        variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "VEILMATCH_MODEL": ""}
        return run_process(environment / "bin" / "veilmatch", *arguments, cwd=tmp_path, **variables)

    images = list_mfr2_images(shared_data)
    first, visitor, *others = sorted(name for name, is_masked in images if not is_masked)[:16]
    for name, subject in [("Ada", first), *zip(others, others, strict=True)]:
        (tmp_path / "staff" / name).mkdir(parents=True)
        shutil.copyfile(images[subject, False][0], tmp_path / "staff" / name / "1.jpg")
    shutil.copyfile(images[first, True][0], tmp_path / "ada-masked.jpg")
    shutil.copyfile(images[visitor, False][0], tmp_path / "visitor.jpg")
    install, *commands = read_readme_commands("## Enroll and identify")
    assert install == "pip install ."
    run_command("import-model", insightface_pack)
    _, identified, explained = (run_command(*shlex.split(line)[1:]).stdout for line in commands)
    assert len(run_command("list", "staff.gallery", "--json").stdout.splitlines()) == 15
    assert re.match(r"known +ada-masked.jpg: Ada .*\nunknown +visitor.jpg", identified)
    assert explained.startswith("Same person")


@pytest.mark.parametrize("modality", ["face", "iris"])
def test_inference_commands_give_expected_decisions(modality, copy_fixture, run_command, tmp_path):
    def run_json(*arguments, exit_code=0):
        return parse_results(run_command(*arguments, "--json", exit_code=exit_code))

    def identify(*probes):
        results = run_json("identify", "new.gallery", *probes, "--fpir=0.1", "--scorer=graph")
        return [(result["status"], result["name"]) for result in results]

    copy_fixture(modality)
    for image in (tmp_path / "images").glob("[012]_[01].jpg"):
        (directory := tmp_path / "subjects" / image.name[0]).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, directory)
    genuine, impostor = ("images/0_0.jpg", "images/0_2.jpg"), ("images/0_0.jpg", "images/1_2.jpg")

    assert run_json("verify", *genuine, "--far=0.01")[0]["same"] is True
    assert run_json("verify", *impostor, "--far=0.01", exit_code=1)[0]["same"] is False
    for name, image in (("Ada", "images/0_0.jpg"), ("Bo", "images/3_1.jpg")):
        assert run_json("enroll", "new.gallery", image, "--name", name)[0]["status"] == "added"
    assert identify("images/0_2.jpg", "images/1_2.jpg") == [("known", "Ada"), ("unknown", None)]
    assert run_json("forget", "new.gallery", "Ada") == [{"name": "Ada", "photos": 1}]
    assert [each["name"] for each in run_json("list", "new.gallery")] == ["Bo"]
    assert identify("images/0_2.jpg") == [("unknown", None)]
    assert run_json("explain", *genuine, "--far=0.01", "-o", "figure.png")[0]["same"] is True
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert run_json("embed", "subjects", "-o", "new.parquet")[0]["templates"] == 6
    [metrics] = run_json("evaluate", "subjects")
    assert (metrics["genuine_pairs"], metrics["impostor_pairs"]) == (3, 12)
    assert metrics["failures"] == {}


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("verify images/0_0.jpg images/0_2.jpg --model format1", "torch"),
        ("export -o model.onnx", "torch"),
        ("identify subjects.gallery images/0_2.jpg --fpir 0.1 --scorer siamese", "torch"),
        ("init study", "pipeline"),
    ],
)
def test_error_names_the_required_extra(copy_fixture, run_command, command, extra):
    copy_fixture("face")
    result = run_command(*command.split(), exit_code=2)
    assert f"`{extra}` extra" in " ".join(result.stderr.split())


def test_default_siamese_scorer_falls_back_with_a_note(copy_fixture, run_command):
    copy_fixture("face")
    process = run_command("identify", "subjects.gallery", "images/0_2.jpg", "--fpir=0.1", "--json")
    [result] = parse_results(process)
    assert (result["status"], result["name"], result["scorer"]) == ("known", "Ada", "graph")
    assert "`torch` extra" in result["note"]
    assert "graph scorer was used" in process.stderr
