"""Finds deliveries in folders, S3 and databases, and reads their cells."""
