"""The stories that `lastgood demo` tells, through the real DAGs."""
