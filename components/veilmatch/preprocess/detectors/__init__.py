"""Face detectors, which return boxes and landmarks."""
