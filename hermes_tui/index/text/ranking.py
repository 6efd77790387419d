"""The order of search results."""

from collections.abc import Iterable, Sequence
from math import log1p
from sys import intern

from hermes_tui.query.matches import SPOKEN_WEIGHT, Hit, Match

Facts = tuple[str, float | None, bool, str]
"""A conversation's id, its last activity, whether it is automated, and its source."""
_TITLE_BONUS = 3.0
_RECENCY_BONUS = 1.5
_RECENCY_HALVES_AFTER = 30 * 86400


class Tally:
    """Where one term, or several together, occurs: by conversation."""

    def __init__(self) -> None:
        self.best: dict[str, Hit] = {}
        self.messages: dict[str, int] = {}
        self.titled: frozenset[str] = frozenset()

    def add(self, hits: Iterable[Hit]) -> None:
        best, messages = self.best, self.messages
        for hit in hits:
            key = hit.conversation
            if key not in best:
                best[key], messages[key] = hit, hit.messages
                continue
            messages[key] += hit.messages
            if hit.merit > best[key].merit:
                best[key] = hit

    @property
    def conversations(self) -> set[str]:
        return self.best.keys() | self.titled


def rank(facts: Iterable[Facts], tallies: Sequence[Tally], together: Tally | None, now: float) -> list[Match]:
    matches = []
    for key, last_active, automated, surface in facts:
        score = _RECENCY_BONUS / (1 + max(0, now - (last_active or 0)) / _RECENCY_HALVES_AFTER)
        spoken, hits = False, []
        for tally in tallies:
            if key in tally.titled:
                score, spoken = score + _TITLE_BONUS, True
            if hit := tally.best.get(key):
                score += hit.weight / 10 * (hit.relevance + log1p(tally.messages[key]) / 2)
                spoken = spoken or hit.weight >= SPOKEN_WEIGHT
                hits.append(hit)
        if len(hits) > 1:
            hits.sort(key=lambda hit: hit.merit, reverse=True)
        united = False
        if together is not None:
            united = key in together.best or key in together.titled
            hits = [together.best[key], *hits] if key in together.best else hits
        matches.append(
            Match((not automated, united, spoken, score), last_active or 0, key, intern(surface), tuple(hits))
        )
    matches.sort(reverse=True)
    return matches
