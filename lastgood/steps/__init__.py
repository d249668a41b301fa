"""Each step of the loop, once: the DAGs, the command line and the replay all call these."""
