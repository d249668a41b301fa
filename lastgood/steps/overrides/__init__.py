"""People's changes to forecasts: recording them, reading them from a file or table, and computing `final`."""
