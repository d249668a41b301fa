"""The scenarios that `lastgood demo` runs through the real DAGs."""
