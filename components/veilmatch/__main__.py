"""`python -m veilmatch`, which is equivalent to the `veilmatch` command."""

from veilmatch.cli import main

if __name__ == "__main__":
    main(prog_name="veilmatch")
