"""Input downloads, and the storage of intermediate files on disk or in S3."""
