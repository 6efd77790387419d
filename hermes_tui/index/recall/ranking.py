"""The order of recalled conversations: their scores, weighed by when and where they were and who started them."""

from collections.abc import Sequence
from typing import NamedTuple

from hermes_tui.archive.reading import Records
from hermes_tui.index.catalogue import Catalogue
from hermes_tui.index.conditions import Condition, among
from hermes_tui.index.recall.scoring import AUTOMATED, Candidate, at_places, during
from hermes_tui.query.description import Description
from hermes_tui.query.matches import Match
from hermes_tui.query.times import Period, closeness

_DAY = 86400
_TIMELY = 1.0
_NAMED_PLACE = 2.0
_VAGUE_FROM_DAYS = 100
_LEAST_SHARE = 0.08
_MOST_BY_TIME = 200


class _Dating(NamedTuple):
    """What the catalogue knows of a candidate."""

    started_at: float
    last_active: float
    automated: bool
    surface: str


def _dating_of(catalogue: Catalogue, where: Condition) -> dict[str, _Dating]:
    columns = "id, coalesce(started_at, last_active, 0), coalesce(last_active, 0), automated, surface"
    return {key: _Dating(*facts) for key, *facts in catalogue.select(columns, where)}


def candidates_in(
    catalogue: Catalogue, description: Description, where: Condition, found: Sequence[Candidate], agent: str
) -> list[Candidate]:
    """Those that time and place alone speak for: if no more was said, or if it names a day and the words find some."""
    periods = [each for each in description.periods if description.only_a_time or (found and each.days < 2)]
    if not (periods or description.only_a_time):
        return []
    where &= during(periods) if periods else Condition()
    known, score = {each.conversation for each in found}, 0.0
    if description.only_a_time and description.places:
        where &= Condition() if agent in description.places else at_places(description.places)
        known, score = set(), _NAMED_PLACE
    rows = catalogue.select("id", where, f"ORDER BY automated, last_active DESC LIMIT {_MOST_BY_TIME}")
    return [Candidate(key, score) for (key,) in rows if key not in known]


def _timeliness(records: Records, candidate: Candidate, dating: _Dating, periods: Sequence[Period]) -> float:
    """In a chat that went on for days, it is the passage's time that counts."""
    whole = closeness(periods, dating.started_at, dating.last_active)
    if whole and candidate.hits and dating.last_active - dating.started_at > 2 * _DAY:
        for row in records.rows([candidate.hits[0].message_id]).values():
            return max(whole / 3, closeness(periods, row.timestamp or 0, row.timestamp or 0))
    return whole


def ranked(
    records: Records, catalogue: Catalogue, candidates: Sequence[Candidate], description: Description, agent: str
) -> list[Match]:
    """Best first, without those that are far behind the best."""
    periods = description.periods
    dating = _dating_of(catalogue, among([each.conversation for each in candidates]))
    bonus = (max((each.score for each in candidates), default=0) or 1) * _TIMELY
    if all(period.days > _VAGUE_FROM_DAYS for period in periods):
        bonus /= 2
    scored = []
    for each in {each.conversation: each for each in candidates}.values():
        if facts := dating.get(each.conversation):
            score = each.score + bonus * _timeliness(records, each, facts, periods)
            is_there = not description.places.isdisjoint((agent, facts.surface))
            rank = (True, True, True, score * (_NAMED_PLACE if is_there else AUTOMATED if facts.automated else 1))
            scored.append((score, Match(rank, facts.last_active, each.conversation, facts.surface, each.hits)))
    least = max((match.rank[-1] for _score, match in scored), default=0) * _LEAST_SHARE
    return sorted((match for score, match in scored if score >= least), reverse=True)
