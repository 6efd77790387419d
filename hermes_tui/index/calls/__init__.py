"""Usage by the time of each model call."""
