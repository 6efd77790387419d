"""What a search finds."""

from typing import NamedTuple

SPOKEN_WEIGHT = 9
"""From this weight on, a message is speech and not tool output."""


class Hit(NamedTuple):
    """One matching message; or, for a common word, the best of several in a chain."""

    conversation: str
    chain: str
    message_id: int
    piece: int
    weight: int
    relevance: float = 1.0
    """BM25 relative to the other hits, where it was worth computing."""
    messages: int = 1

    @property
    def merit(self) -> tuple[bool, bool, float]:
        """Speech before tool output, and the conversation's own words before a sub-agent's."""
        return self.weight >= SPOKEN_WEIGHT, self.chain == self.conversation, self.weight * self.relevance


class Match(NamedTuple):
    """A conversation that a search found."""

    rank: tuple[bool, bool, bool, float]
    """People before automation, terms together before apart, speech before tool output; then the score."""
    last_active: float
    id: str
    surface: str
    hits: tuple[Hit, ...]
    """The messages that would make the best snippet, best first."""
