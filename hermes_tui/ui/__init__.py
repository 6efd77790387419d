"""Internal. The Textual app."""
