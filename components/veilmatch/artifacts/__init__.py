"""Stored formats: the model directory and Parquet template files."""
