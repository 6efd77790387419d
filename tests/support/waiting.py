"""Waiting for a condition, however slow the machine is."""


def pauses(first=0.005):
    """They grow, so that a short wait ends soon and a long one takes little from what it waits for."""
    while True:
        yield first
        first = min(first * 1.3, 0.1)
