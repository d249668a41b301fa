"""Daily error, the alert rules and diagnosis: frames and settings in, values out."""
