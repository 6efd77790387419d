"""Internal. What the model may do on this machine."""
