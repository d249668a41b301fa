"""Versions and aliases in MLflow, and the format of a stored model."""
