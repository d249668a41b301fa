"""The whole loop over history, in simulated time, through the same steps as the DAGs."""
