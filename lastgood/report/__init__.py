"""One self-contained page on how a pipeline is doing."""
