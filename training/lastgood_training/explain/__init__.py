"""Explanations. They ask a model for nothing but predictions, so they hold for every recipe and stored version."""
