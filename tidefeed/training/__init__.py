"""Refreshing the trained models: when to, in which process, and whether the results may serve."""
