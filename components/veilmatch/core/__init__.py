"""Types, results, protocols and configuration models that every layer shares."""
