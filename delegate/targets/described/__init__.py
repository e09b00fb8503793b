"""Targets that users describe in TOML files."""
