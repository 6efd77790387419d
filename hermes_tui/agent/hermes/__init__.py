"""Internal. The engine that drives an installed Hermes."""
