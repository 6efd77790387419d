"""The code that knows each agent's files. Readers know neither each other nor the archive."""
