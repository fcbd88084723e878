"""`python -m veilmatch_pipelines`, which the launcher in each workspace's `.bin` runs."""

from veilmatch.cli import main

if __name__ == "__main__":
    main(prog_name="veilmatch")
