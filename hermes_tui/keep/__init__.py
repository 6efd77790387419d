"""The lasting copy of a Hermes database, and what is brought into it."""
