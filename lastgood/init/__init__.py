"""`lastgood init`: proposes a pipeline file from a sample of the data."""
