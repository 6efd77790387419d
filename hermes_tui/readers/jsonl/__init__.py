"""What the readers of agents that append JSON lines have in common."""
