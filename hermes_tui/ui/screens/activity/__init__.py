"""What the agent did, and a period in review."""
