"""The order of search results."""

from collections.abc import Callable, Iterable, Sequence
from itertools import starmap
from math import log1p
from sys import intern

from hermes_tui.query.matches import SPOKEN_WEIGHT, Hit, Match

Facts = tuple[str, float | None, bool, str]
"""A conversation's id, its last activity, whether it is automated, and its source."""
_LOOKED_UP_AT_ONCE = 200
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


class Ranking:
    def __init__(self, tallies: Sequence[Tally], together: Tally | None, now: float) -> None:
        self._tallies = tallies
        self._together = together
        self._now = now

    def merit(self, key: str) -> tuple[bool, bool, float]:
        """All of a conversation's rank that its text decides."""
        score, spoken, together = 0.0, False, self._together
        for tally in self._tallies:
            if key in tally.titled:
                score, spoken = score + _TITLE_BONUS, True
            if hit := tally.best.get(key):
                score += hit.weight / 10 * (hit.relevance + log1p(tally.messages[key]) / 2)
                spoken = spoken or hit.weight >= SPOKEN_WEIGHT
        return together is not None and (key in together.best or key in together.titled), spoken, score

    def _match(self, key: str, last_active: float | None, automated: bool, surface: str) -> Match:
        united, spoken, score = self.merit(key)
        score += _RECENCY_BONUS / (1 + max(0, self._now - (last_active or 0)) / _RECENCY_HALVES_AFTER)
        hits = [tally.best[key] for tally in self._tallies if key in tally.best]
        if len(hits) > 1:
            hits.sort(key=lambda hit: hit.merit, reverse=True)
        if self._together and key in self._together.best:
            hits.insert(0, self._together.best[key])
        return Match((not automated, united, spoken, score), last_active or 0, key, intern(surface), tuple(hits))

    def of_all(self, facts: Iterable[Facts]) -> list[Match]:
        return sorted(starmap(self._match, facts), reverse=True)

    def best(self, keys: Iterable[str], facts_of: Callable[[list[str]], Iterable[Facts]], limit: int) -> list[Match]:
        """The start of what `of_all` gives. It stops looking up facts once recency could lift no other that far."""
        waiting, matches = sorted(keys, key=self.merit, reverse=True), list[Match]()
        step = max(limit, _LOOKED_UP_AT_ONCE)
        for start in range(0, len(waiting), step):
            united, spoken, score = self.merit(waiting[start])
            if len(matches) == limit and matches[-1].rank > (True, united, spoken, score + _RECENCY_BONUS):
                break
            matches = sorted([*matches, *starmap(self._match, facts_of(waiting[start : start + step]))], reverse=True)
            del matches[limit:]
        return matches
