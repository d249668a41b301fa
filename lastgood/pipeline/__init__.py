"""The pipeline file: its keys, and reading it."""
