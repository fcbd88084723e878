"""The typed contents of `params.yaml`."""
