"""Workspace creation, presets and output paths."""
