"""Runs commands in a workspace as a user would, and records the sockets that they open."""

import csv
import ipaddress
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from ruamel.yaml import YAML

SHORT_TRAINING = {
    "train.steps": 4,
    "train.validate_every": 2,
    "train.people_per_batch": 4,
    "train.photos_per_person": 2,
    "train.validation_photos": 12,
    "visibility.steps": 4,
    "tune.trials": 2,
    "tune.steps": 3,
    "siamese.steps": 3,
    "open_set.repeats": 2,
    "evaluate.resamples": 20,
    "calibrate.conditions": 12,
    "evaluate.condition_photos": 6,
}


@dataclass
class CommandResult:
    code: int = 0
    output: str = ""
    listening: set = field(default_factory=set)  # (pid, address), excluding loopback
    contacted: set = field(default_factory=set)
    processes: set = field(default_factory=set)


def run_shell(command, directory, *, check=True, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = CommandResult()
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(
            command,
            shell=True,
            cwd=directory,
            env=os.environ | {"PATH": path} | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        while process.poll() is None:
            _record_activity(process, result)
            with suppress(psutil.TimeoutExpired):
                result.code = process.wait(0.5)
        log.seek(0)
        result.code, result.output = process.returncode, log.read().decode()
    assert not check or result.code == 0, f"{command}\n{result.output}"
    return result


def _record_activity(root, result):
    with suppress(psutil.Error):
        processes = {process.pid: process for process in root.children(recursive=True)}
        result.processes.update(processes.values())
        for connection in psutil.net_connections("tcp"):
            if connection.pid not in processes:
                continue
            if connection.status == psutil.CONN_LISTEN and not _is_loopback(connection.laddr.ip):
                result.listening.add((connection.pid, connection.laddr))
            elif connection.raddr and not _is_loopback(connection.raddr.ip):
                result.contacted.add(connection.raddr)


def _is_loopback(address):
    return ipaddress.ip_address(address).is_loopback


def edit_params(workspace, values):
    """Set `values`, with dotted keys such as "graph.nodes", in a workspace's params.yaml."""
    yaml = YAML()
    params = yaml.load(workspace / "params.yaml")
    for name, value in values.items():
        *parents, key = name.split(".")
        section = params
        for parent in parents:
            section = section[parent]
        section[key] = value
    yaml.dump(params, workspace / "params.yaml")


def link_images(directory, subjects, max_images=None):
    """Create one sub-directory per subject, with symlinks to that subject's first images."""
    for subject in subjects:
        (directory / subject.name).mkdir(parents=True)
        for image in sorted(subject.iterdir())[:max_images]:
            (directory / subject.name / image.name).symlink_to(image)
    return directory


def read_readme_commands(heading):
    """Return the lines of the first shell block under `heading`."""
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    return re.search(f"(?s)\n{heading}\n.*?```sh\n(.*?)```", readme)[1].splitlines()


def list_mfr2_images(data):
    """Return MFR2's files by subject and by whether the subject wears a mask."""
    images, lines = {}, (data / "mfr2" / "mfr2_labels.txt").read_text().splitlines()
    for name, number, mask in csv.reader(lines, skipinitialspace=True):
        file = data / "mfr2" / name / f"{name}_{int(number):04}.png"
        images.setdefault((name, mask != "no-mask"), []).append(file)
    return images


def write_noise_images(directory, subject_count, images_per_subject):
    """Create a dataset of distinct images in which no face is detected."""
    generator = np.random.default_rng(0)
    for subject in range(subject_count):
        (directory / f"s{subject}").mkdir(parents=True)
        for index in range(images_per_subject):
            pixels = generator.integers(0, 256, (24, 24), dtype=np.uint8)
            Image.fromarray(pixels).save(directory / f"s{subject}" / f"{index}.png")
    return directory
