"""Finds the deliveries that are new or changed, and turns their cells into typed rows."""
