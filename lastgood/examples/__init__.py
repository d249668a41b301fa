"""Simulated data for the example pipelines."""
