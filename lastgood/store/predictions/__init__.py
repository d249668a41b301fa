"""The prediction log, and how far each output has relayed it."""
