"""The `samples` entry of the metrics, which lists the inputs that were subsampled."""

type Samples = dict[str, dict[str, int]]


def describe_samples(**counts: tuple[int, int]) -> Samples:
    """Return those of the (used, total) `counts` in which fewer than the total were used."""
    return {
        key: {"used": used, "of": total} for key, (used, total) in counts.items() if used < total
    }
