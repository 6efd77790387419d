"""The full-text index: building it, and finding and ranking conversations in it."""
