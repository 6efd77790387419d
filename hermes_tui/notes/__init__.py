"""Internal. What the user adds: pins, tags, drafts, run records."""
