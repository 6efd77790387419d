"""Putting search results in order."""

from collections.abc import Callable, Iterable, Sequence
from itertools import starmap
from math import inf, log1p
from sys import intern

from hermes_tui.query.terms import SPOKEN_WEIGHT, Hit, Match

Facts = tuple[str, float | None, bool, str]
"""A conversation's id, its last activity, whether it is automated, and its source."""
LookUpFacts = Callable[[list[str]], Iterable[Facts]]
_LOOKED_UP_AT_ONCE = 200
_TITLE_BONUS = 3.0
_RECENCY_BONUS = 1.5
_RECENCY_HALVES_AFTER = 30 * 86400


class TermHits:
    """The best hit of one term, or of several together, in each conversation."""

    def __init__(self) -> None:
        self.best: dict[str, Hit] = {}
        """Its `messages` counts the other hits too."""
        self.titled: frozenset[str] = frozenset()

    def add(self, hits: Iterable[Hit]) -> None:
        best = self.best
        for hit in hits:
            if (before := best.setdefault(hit.conversation, hit)) is not hit:
                better = hit if hit.merit > before.merit else before
                best[hit.conversation] = better._replace(messages=before.messages + hit.messages)

    @property
    def conversations(self) -> set[str]:
        return self.best.keys() | self.titled


class Ranking:
    """Scores conversations by their hits, titles and age."""

    def __init__(self, keys: set[str], by_term: Sequence[TermHits], together: TermHits | None, now: float) -> None:
        self._by_term, self._together, self._now = by_term, together, now
        self._united = together.conversations if together else set()
        self._spoken: set[str] = set()
        self._scores = scores = dict.fromkeys(keys, 0.0)
        """Without recency, which needs the catalogue."""
        for term_hits in by_term:
            titled = term_hits.titled & keys
            for key in titled:
                scores[key] += _TITLE_BONUS
            for key, hit in term_hits.best.items():
                if key in scores:
                    scores[key] += hit.weight / 10 * (hit.relevance + log1p(hit.messages) / 2)
            self._spoken.update(titled, (key for key, hit in term_hits.best.items() if hit.weight >= SPOKEN_WEIGHT))

    def _rank(self, key: str, last_active: float | None, automated: bool) -> tuple[bool, bool, bool, float]:
        recency = _RECENCY_BONUS / (1 + max(0, self._now - (last_active or 0)) / _RECENCY_HALVES_AFTER)
        return not automated, key in self._united, key in self._spoken, self._scores[key] + recency

    def _match(self, key: str, last_active: float | None, automated: bool, surface: str) -> Match:
        hits = [term_hits.best[key] for term_hits in self._by_term if key in term_hits.best]
        if len(hits) > 1:
            hits.sort(key=lambda hit: hit.merit, reverse=True)
        if self._together and key in self._together.best:
            hits.insert(0, self._together.best[key])
        return Match(self._rank(key, last_active, automated), last_active or 0, key, intern(surface), tuple(hits))

    def of_all(self, facts_of: LookUpFacts) -> list[Match]:
        return sorted(starmap(self._match, facts_of(sorted(self._scores))), reverse=True)

    def best(self, facts_of: LookUpFacts, limit: int) -> list[Match]:
        """Give the start of `of_all`. It stops looking up facts once recency could lift no other that far."""
        waiting, matches = sorted(self._scores, key=self._scores.__getitem__, reverse=True), list[Match]()
        for tier in (self._spoken, self._united):
            waiting.sort(key=tier.__contains__, reverse=True)
        step, lowest = max(limit, _LOOKED_UP_AT_ONCE), (False, False, False, -inf)
        for start in range(0, len(waiting), step):
            if self._rank(waiting[start], self._now, False) < lowest:
                break
            contenders = [
                facts for facts in facts_of(waiting[start : start + step]) if self._rank(*facts[:3]) >= lowest
            ]
            matches = sorted([*matches, *starmap(self._match, contenders)], reverse=True)[:limit]
            if len(matches) == limit:
                lowest = matches[-1].rank
        return matches
