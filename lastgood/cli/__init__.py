"""The command line. Commands reach what they need through `lazy` and `lastgood.steps`, so that help is quick."""
