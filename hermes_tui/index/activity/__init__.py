"""What the agent did, as rows beside the text index."""
