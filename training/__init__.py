"""Features, recipes, holdout and the gate: frames and settings in, values out."""
