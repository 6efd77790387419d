"""Reading history from files other than the live database. Nothing here writes to them, or merges."""
