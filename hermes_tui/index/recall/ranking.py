"""Puts recalled conversations in order: their scores, weighed by when and where they were and who started them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hermes_tui.archive.reading import Records
from hermes_tui.index.catalogue import Catalogue, Condition, among, any_of
from hermes_tui.query.description import Description
from hermes_tui.query.terms import Hit, Match, Term
from hermes_tui.query.times import DAY, closeness

_WEAK_BELOW = 0.31
_NAMED_PLACE, _AUTOMATED = 2.0, 0.5
_VAGUE_FROM_DAYS = 100
_LEAST_SHARE_OF_BEST = 0.08
_MOST_PERIODS = _MOST_BY_TIME = 200


class Candidate(NamedTuple):
    conversation: str
    score: float
    """About the share of the description that it covers."""
    hits: tuple[Hit, ...] = ()
    """The messages of its best passage, best first."""
    terms: tuple[Term, ...] = ()
    """What to mark in them."""
    terms_held: int = 0
    start: int | None = None
    """Where in its first hit the passage is, if it was found by meaning."""
    is_close_in_meaning: bool | None = None

    @property
    def is_weak(self) -> bool:
        """Whether a description of something that was never talked of would often find as good a one."""
        return self.score < _WEAK_BELOW if self.is_close_in_meaning is None else not self.is_close_in_meaning


class Ranking(NamedTuple):
    """Applies the time and the place that a description names to the conversations of one agent's profile."""

    records: Records
    catalogue: Catalogue
    description: Description
    agent: str

    def by_time_and_place(self, where: Condition, found: Sequence[Candidate]) -> list[Candidate]:
        """Give the conversations of that time and place, if no more was said, or if a day was and words found some."""
        description, known, score = self.description, {each.conversation for each in found}, 0.0
        periods = [each for each in description.periods if description.only_a_time or (found and each.days < 2)]
        if periods:
            spans = [Condition("last_active >= ? AND started_at < ?", each[:2]) for each in periods[:_MOST_PERIODS]]
            where &= any_of(spans)
        if description.only_a_time and description.places:
            known, score = set(), _NAMED_PLACE
            if self.agent not in description.places:
                where &= any_of([Condition("surface = ?", (place,)) for place in description.places])
        elif not periods:
            return []
        rows = self.catalogue.select("id", where, f"ORDER BY automated, last_active DESC LIMIT {_MOST_BY_TIME}")
        return [Candidate(key, score) for (key,) in rows if key not in known]

    def ranked(self, scores: Mapping[str, float], hits: Mapping[str, tuple[Hit, ...]]) -> list[Match]:
        """Order conversations, best first, without those that are far behind the best."""
        periods, places, scored = self.description.periods, self.description.places, []
        bonus = max(scores.values(), default=0) or 1
        bonus /= 2 if all(period.days > _VAGUE_FROM_DAYS for period in periods) else 1
        columns = "id, coalesce(started_at, last_active, 0), coalesce(last_active, 0), automated, surface"
        for key, started, ended, is_automated, surface in self.catalogue.select(columns, among(scores)):
            timeliness, own = closeness(periods, started, ended) if periods else 0, hits.get(key, ())
            if timeliness and own and ended - started > 2 * DAY:  # In a long chat, the passage's time counts.
                for row in self.records.rows([own[0].message_id]).values():
                    timeliness = max(timeliness / 3, closeness(periods, row.timestamp or 0, row.timestamp or 0))
            score = scores[key] + bonus * timeliness
            factor = _NAMED_PLACE if self.agent in places or surface in places else _AUTOMATED if is_automated else 1
            scored.append((score, Match((True, True, True, score * factor), ended, key, surface, own)))
        least = max((match.rank[-1] for _score, match in scored), default=0) * _LEAST_SHARE_OF_BEST
        return sorted((match for score, match in scored if score >= least), reverse=True)
