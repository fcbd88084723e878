"""One builder for each section of the report. A section with no data has no blocks."""
