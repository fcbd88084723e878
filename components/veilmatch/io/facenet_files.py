"""Locates facenet-pytorch's files without importing the package, which would import PyTorch."""

from importlib.util import find_spec
from pathlib import Path


def find_facenet_pytorch_directory() -> Path:
    """Return the package's directory, or raise ModuleNotFoundError if it is not installed."""
    spec = find_spec("facenet_pytorch")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'facenet_pytorch'", name="facenet_pytorch")
    return Path(spec.origin).parent
