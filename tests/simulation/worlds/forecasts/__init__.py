"""The worlds of forecasts: shops whose sales come as readings or as a log of events."""
