"""Dataset layouts, manifests, subject-disjoint splits and Parquet shards."""
