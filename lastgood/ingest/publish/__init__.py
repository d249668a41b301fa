"""Audits a draft, publishes what passed, and takes a publish back."""
