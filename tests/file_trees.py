"""Directory trees for tests that list files and never decode them."""


def write_files(root, *names):
    """Create each of `names` below `root`, with unique content, and return `root`."""
    root.mkdir(parents=True, exist_ok=True)
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(f"{root.name}/{name}".encode(errors="surrogateescape"))
    return root
