"""Writes forecasts and predictions to the files, buckets and tables that a pipeline's `outputs` name."""
