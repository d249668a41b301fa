"""The operator's console: a module of queries for each view, the web app that serves them, and the report file."""
