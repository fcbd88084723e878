"""Behavior that all commands share: imports, exit codes, signals and echoed input."""

import base64
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from veilmatch import Recognizer, VeilmatchError, __version__
from veilmatch.cli import main

PRINT_IMPORTS = """
import sys
from veilmatch.cli import main
for command in sys.argv[1:]:
    assert not main(command.split("|"), standalone_mode=False)
    print("imported", *{name.partition(".")[0] for name in sys.modules})
"""
TERMINATE_IN_SECOND_BATCH = """
import itertools, os, signal
from veilmatch.cli import main
from veilmatch.inference.onnx_backend import OnnxBackend
encode, calls = OnnxBackend.encode, itertools.count()
def encode_or_terminate(*arguments):
    if next(calls):
        os.kill(os.getpid(), signal.SIGTERM)
    return encode(*arguments)
OnnxBackend.encode = encode_or_terminate
main()
"""


def test_commands_import_only_what_they_need(iris_model, shared_data, eye_image, tmp_path):
    gallery, model = tmp_path / "eyes.gallery", f"--model|{iris_model}|--device|cpu"
    Recognizer.load(iris_model, "cpu").enroll(gallery, eye_image, "Ada")
    (tmp_path / "eyes").mkdir()
    for subject in ("050", "051"):
        (tmp_path / "eyes" / subject).symlink_to(shared_data / "iitd" / subject)
    commands = [
        "--help",
        f"list|{gallery}",
        f"forget|{gallery}|Ada",
        f"verify|{eye_image}|{eye_image}|{model}",
        f"enroll|{gallery}|{eye_image}|--name|Ada|{model}",
        f"identify|{gallery}|{eye_image}|{model}",
        f"explain|{eye_image}|{eye_image}|-o|{tmp_path / 'figure.png'}|{model}",
        f"embed|{eye_image}|-o|{tmp_path / 'templates.parquet'}|{model}",
        f"evaluate|{tmp_path / 'eyes'}|--max-photos|8|{model}",
        f"migrate|--model|{iris_model}|-o|{tmp_path / 'copy'}",
    ]
    imports = list_imports(commands)
    assert not imports["--help"] & {"numpy", "pydantic"}
    assert not imports["forget"] & {"cv2", "onnxruntime"}
    assert not imports["identify"] & {"matplotlib", "pyarrow"}
    assert not imports["migrate"] & {"torch", "onnx", "sklearn", "scipy", "ray", "dvc", "boto3"}


def test_face_search_imports_no_torch(face_model, gallery_file, lfw_path):
    command = f"identify|{gallery_file}|{lfw_path('Tom_Ridge', 1)}|--model|{face_model}"
    modules = list_imports([f"{command}|--device|cpu"])["identify"]
    assert not modules & {"torch", "onnx", "matplotlib", "pyarrow", "sklearn", "scipy", "ray"}


def list_imports(commands):
    """Run `commands` in one process, and return the packages that are loaded after each."""
    output = subprocess.check_output([sys.executable, "-c", PRINT_IMPORTS, *commands], text=True)
    modules = [set(line.split()) for line in output.splitlines() if line.startswith("imported")]
    return dict(zip((command.split("|")[0] for command in commands), modules, strict=True))


def test_broken_pipe_exits_141_without_traceback(gallery_file):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "veilmatch", "list", gallery_file]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("arguments", [["embed", "-o", "templates.parquet"], ["evaluate"]])
def test_sigterm_leaves_no_file(iris_model, shared_data, tmp_path, arguments):
    for name in ("eyes", "work"):
        (tmp_path / name).mkdir()
    for subject in ("050", "051", "052"):
        (tmp_path / "eyes" / subject).symlink_to(shared_data / "iitd" / subject)
    options = [tmp_path / "eyes", "--model", iris_model, "--device", "cpu"]
    result = subprocess.run(
        [sys.executable, "-c", TERMINATE_IN_SECOND_BATCH, *arguments, *options],
        cwd=tmp_path / "work",
        env=os.environ | {"TMPDIR": str(tmp_path / "work")},
        capture_output=True,
    )
    assert (result.returncode, result.stdout) == (143, b"")
    assert b"Traceback" not in result.stderr
    assert list((tmp_path / "work").iterdir()) == []


def test_version_help_and_completion(run_command):
    assert run_command("--version").stdout == f"veilmatch {__version__}\n"
    assert run_command().stderr == run_command("--help").stdout
    assert all(run_command(name, "--help").exit_code == 0 for name in main.commands)
    words = {"COMP_WORDS": "veilmatch verify --face l", "COMP_CWORD": "3"}
    result = CliRunner().invoke(main, env=words | {"_VEILMATCH_COMPLETE": "bash_complete"})
    assert result.stdout.split() == ["plain,largest"]


@pytest.mark.parametrize(
    ("error", "exit_code"),
    [
        (RuntimeError("two\nlines"), 2),
        (MemoryError(), 2),
        (EOFError(), 2),
        (KeyboardInterrupt(), 130),
    ],
)
def test_crash_never_exits_as_non_match(run_command, monkeypatch, error, exit_code):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(Recognizer, "load", raise_error)
    result = run_command("verify", "a.jpg", "b.jpg", "--json")
    assert (result.exit_code, result.objects[0]["same"]) == (exit_code, None)
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("options", [[], ["--exact"]])
def test_exact_option_is_passed_to_load(run_command, monkeypatch, options):
    def raise_error(*_, exact, **__):
        raise VeilmatchError(f"exact={exact}")

    monkeypatch.setattr(Recognizer, "load", raise_error)
    result = run_command("identify", "a.gallery", "b.jpg", *options)
    assert f"exact={bool(options)}" in result.stderr


@pytest.mark.parametrize(
    "encode",
    [
        lambda content: base64.b64encode(content).decode(),
        lambda content: base64.urlsafe_b64encode(content).decode(),
        lambda content: base64.encodebytes(content).decode(),
        lambda content: "data:image/jpeg;base64," + base64.b64encode(content).decode(),
    ],
    ids=["base64", "urlsafe", "mime", "data-uri"],
)
def test_encoded_image_is_truncated_in_all_output(
    run_command, gallery, subjects_directory, iris_model, tmp_path, monkeypatch, encode
):
    monkeypatch.chdir(tmp_path)
    image = subjects_directory / "Tom_Ridge/1.jpg"
    text, file = encode(image.read_bytes()), gallery.path
    commands = [
        [text],
        [f"--{text}"],
        ["verify", text, image],
        ["verify", image, image, text],
        ["verify", image, image, f"--{text}"],
        *(["verify", image, image, o, text] for o in ("--model", "--device", "--far", "--face")),
        ["explain", image, text, "-o", "figure.png"],
        ["explain", image, image, "-o", text],
        ["explain", image, image, "-o", f"{text}.png"],
        ["enroll", text, image, "--name", "Ada"],
        ["enroll", file, text],
        ["enroll", file, text, "--name", "Ada"],
        ["enroll", file, image, "--name", text],
        ["identify", text, image],
        ["identify", file, text],
        *(["identify", file, image, option, text] for option in ("--fpir", "--scorer")),
        ["list", text],
        ["forget", text, "Ada"],
        ["forget", file, text],
        ["embed", text, image, "-o", "templates.parquet"],
        ["embed", image, "-o", text],
        ["evaluate", text],
        *(
            ["evaluate", subjects_directory, option, text]
            for option in ("--pairs", "--layout", "--occlude", "--max-photos")
        ),
    ]
    others = [["export", "-o", text, "--model", iris_model], ["migrate", "-o", text]]
    for arguments in [[*each, "--json"] for each in commands] + others:
        result = run_command(*arguments)
        label = [str(argument)[:20] for argument in arguments]
        assert result.stderr, label
        assert "Unexpected" not in result.stderr, label
        assert max(len(result.stdout), len(result.stderr)) < len(text) / 4, label
    assert (tmp_path / "templates.parquet").read_bytes().count(text[2000:2040].encode()) == 0


def test_plugin_commands_receive_their_arguments(run_command, monkeypatch, tmp_path):
    def raise_error(name):
        raise VeilmatchError(f"{name} needs the extra")

    creation = "veilmatch_pipelines.workspace.creation"
    monkeypatch.setattr(
        f"{creation}.init_workspace", lambda *values: " ".join(map(str, values[:5]))
    )
    monkeypatch.setattr("veilmatch_pipelines.cli.commands.run_stage", raise_error)
    result = run_command("init", tmp_path, "--data", "s3://bucket/images", "--test-data", "more")
    assert result.stdout == f"{tmp_path} None s3://bucket/images None more\n"
    result = run_command("stage", "tune")
    assert result.exit_code == 2
    assert result.stderr.endswith("tune needs the extra\n")
