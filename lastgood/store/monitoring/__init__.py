"""Scores, drift, incidents, and what people have been told."""
