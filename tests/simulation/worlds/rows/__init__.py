"""Worlds of rows: timed ones, whose labels come later, and tables without a time."""
