"""Open-set gallery scorers: pair sampling, the Siamese network and the scorer protocol."""
