"""Merges staged rows with the published ones into a draft, and checks rows."""
