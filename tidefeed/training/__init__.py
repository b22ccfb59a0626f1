"""Refreshing the sequence model: when to, in which process, and whether the result may serve."""
