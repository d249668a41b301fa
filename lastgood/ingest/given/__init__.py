"""Reads rows that a caller gives, in a request or a DataFrame, as ingest reads the same rows in a file."""
