"""The kinds of world. Each subclass of `World` in this package that sets `kind` is one."""
