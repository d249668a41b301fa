"""The published rows, and the deliveries that they came from."""
