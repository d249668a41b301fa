"""A seeded simulation of the whole loop. docs/simulation.md says how to run it and how a feature joins it."""
