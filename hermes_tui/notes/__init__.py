"""The notes: what the user adds, such as pins, tags and drafts, and the records of our own runs."""
