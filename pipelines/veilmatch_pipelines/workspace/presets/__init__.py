"""Workspace templates. Each preset overrides values of the quickstart, or of what it `extends`."""

from pathlib import Path

PRESETS = (
    "quickstart",
    "faces",
    "facenet",
    "lfw",
    "large-faces",
    "iris",
    "paper-face",
    "paper-iris",
    "paper-siamese",
)
TEMPLATE_DIRECTORY = Path(__file__).parent
PIPELINE_TEMPLATE = TEMPLATE_DIRECTORY / "stages.yaml"  # in a clone, a symlink to its dvc.yaml
