"""The declared dependencies, their pins in constraints.txt, and their licenses."""

import re
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]
EXTRAS = PROJECT["optional-dependencies"]
CONSTRAINTS = (ROOT / "constraints.txt").read_text()
PINS = [Requirement(line) for line in CONSTRAINTS.splitlines() if not line.startswith("#")]
GPL_PATTERN = re.compile(r"\bA?GPL|GNU (Affero )?General Public")


def find_dependency_closure(requirements):
    """Return the names of all installed distributions that `requirements` need on this platform."""
    visited = set()
    pending = [(requirement, "") for requirement in requirements]
    while pending:
        text, parent_extra = pending.pop()
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": parent_extra}):
            continue
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in visited:
                visited.add((name, extra))
                pending += [(child, extra) for child in distribution(name).requires or []]
    return {name for name, _ in visited}


def declares_gpl(name):
    """Check the metadata, and the notice in which the HEIF wheels list their bundled libraries."""
    package = distribution(name)
    metadata = package.metadata
    declarations = [
        metadata.get("License-Expression", ""),
        # The rest of this field may be a full license text, which mentions other licenses.
        metadata.get("License", "").partition("\n")[0],
        *(value for value in metadata.get_all("Classifier", []) if value.startswith("License")),
        package.read_text("licenses/LICENSES_bundled.txt") or "",
    ]
    return any(map(GPL_PATTERN.search, declarations))


def test_constraints_are_exact_versions_without_urls():
    assert not re.search(r"://|@|index-url|find-links", CONSTRAINTS)
    for pin in PINS:
        assert re.fullmatch(r"==[\w.!]+", str(pin.specifier)), pin


def test_constraints_satisfy_every_direct_dependency():
    groups = [
        PYPROJECT["build-system"]["requires"],
        PROJECT["dependencies"],
        *EXTRAS.values(),
        *PYPROJECT["dependency-groups"].values(),
    ]
    for requirement in (Requirement(text) for group in groups for text in group):
        name = canonicalize_name(requirement.name)
        if name != PROJECT["name"]:
            versions = [str(pin.specifier).removeprefix("==") for pin in PINS if pin.name == name]
            assert versions, f"{name} is not pinned; run `make constraints`"
            assert all(version in requirement.specifier for version in versions), requirement


def test_base_dependencies_exclude_training_libraries():
    closure = find_dependency_closure(PROJECT["dependencies"])
    assert {"numpy", "pydantic-core"} <= closure
    assert not closure & {"torch", "scipy", "scikit-learn", "matplotlib", "ray", "dvc", "boto3"}


@pytest.mark.parametrize(
    "requirements",
    [PROJECT["dependencies"], EXTRAS["torch"]],
    ids=["base", "torch"],
)
def test_dependency_closure_has_no_gpl_package(requirements):
    assert [name for name in find_dependency_closure(requirements) if declares_gpl(name)] == []


@pytest.mark.parametrize("name", ["grandalf", "pygit2"])
def test_license_check_detects_known_gpl_packages(name):
    assert declares_gpl(name)


def test_license_file_matches_metadata():
    [license_file] = PROJECT["license-files"]
    assert (ROOT / license_file).read_text().startswith(f"{PROJECT['license']} License")
