"""Times each feature against a baseline. docs/speed.md has the method and the results."""
