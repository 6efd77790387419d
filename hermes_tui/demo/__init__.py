"""Internal. The generated sample profile."""
