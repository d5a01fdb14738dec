"""The commands that work on a `muster.toml`."""
