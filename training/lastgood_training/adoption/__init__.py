"""Examines a model that was trained elsewhere: `contract` finds how to call it, and `baseline` what to expect of it."""
