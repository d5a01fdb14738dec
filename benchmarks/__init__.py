"""Each module is a command, run from the repository's root as `python -m benchmarks.NAME`."""
