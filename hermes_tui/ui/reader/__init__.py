"""Internal. The transcript widget and what it draws."""
