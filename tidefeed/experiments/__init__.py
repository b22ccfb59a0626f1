"""Reading the slate log: A/B readouts, off-policy estimates, and fitting the DPP kernel."""
