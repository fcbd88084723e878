"""Atomic writes, checksums, downloads, file discovery, text files and progress bars."""
