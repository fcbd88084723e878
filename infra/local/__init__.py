"""Components of infra/local_cluster.py."""
