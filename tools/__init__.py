"""Tools for the manual, which are not installed with Lastgood."""
