"""Cluster definitions for veilmatch jobs. See docs/infra.md."""
