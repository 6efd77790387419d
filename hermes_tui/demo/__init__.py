"""Generates the sample profile of `--demo` from the conversations in this package's TOML files."""
