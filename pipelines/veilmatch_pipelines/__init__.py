"""The training pipeline: parameters, DVC stages, Ray execution, storage and their commands."""
