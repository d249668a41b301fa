"""`source.aggregate`: turns a log of events into one row for each series and step."""
