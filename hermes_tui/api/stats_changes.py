"""How a period differs from the one before."""

from datetime import date
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.stats import Stats
from hermes_tui.history.labels import job_name
from hermes_tui.history.periods import days_before, days_of
from hermes_tui.history.usage import Group, Grouping, Report

_KINDS: tuple[Grouping, ...] = ("model", "job", "session")
_NAMED = 8
_LOOKED_AT = 200


class Mover(NamedTuple):
    """A model, a cron job or a conversation."""

    kind: Grouping
    name: str
    change: float


class PeriodChange(NamedTuple):
    period: str
    now: float
    before: float
    is_partial: bool
    """The period is still going on, so only as many days of the one before are counted."""
    movers: list[Mover]
    """The largest of each kind come first."""
    dearest: list[tuple[str, Group]]
    """Conversations by name, with their shares of the period."""


def _changes(now: Report, before: Report, *, by_tokens: bool) -> list[tuple[Group, float]]:
    groups = {group.key: group for group in (*before.groups, *now.groups)}
    new, old = ({group.key: group.measured(by_tokens) for group in each.groups} for each in (now, before))
    changes = ((group, round(new.get(key, 0) - old.get(key, 0), 9)) for key, group in groups.items())
    return sorted((each for each in changes if each[1]), key=lambda each: (-abs(each[1]), each[0].key))


def _movers(archive: Archive, kind: Grouping, changes: list[tuple[Group, float]]) -> list[Mover]:
    if kind == "model":
        return [Mover(kind, group.key, change) for group, change in changes[:_NAMED]]
    changes = changes[:_LOOKED_AT]
    known = {each.id: each for each in archive.conversations([group.last_conversation for group, _change in changes])}
    found = ((known.get(group.last_conversation), change) for group, change in changes)
    # Every run of a job is new, and the job speaks for them.
    wanted = [(each, change) for each, change in found if each and (kind == "job" or not each.job)][:_NAMED]
    return [Mover(kind, job_name(each) if kind == "job" else archive.heading(each), change) for each, change in wanted]


def compared(
    archive: Archive, stats: Stats, period: str, grouping: Grouping, today: date, *, by_tokens: bool = False
) -> PeriodChange:
    days, (earlier, is_partial) = days_of(period, grouping), days_before(period, grouping, today)
    leading, others = [], []
    for kind in _KINDS:
        now, before = stats.within(days, kind), stats.within(earlier, kind)
        movers = _movers(archive, kind, _changes(now, before, by_tokens=by_tokens))
        leading += movers[:1]
        others += movers[1:]
    others.sort(key=lambda mover: -abs(mover.change))
    top = sorted(now.groups, key=lambda group: -group.measured(by_tokens))[:_NAMED]
    names = {each.id: archive.heading(each) for each in archive.conversations([group.key for group in top])}
    dearest = [(names.get(group.key, group.key), group) for group in top if group.measured(by_tokens)]
    figures = (each.total.measured(by_tokens) for each in (now, before))
    return PeriodChange(period, next(figures), next(figures), is_partial, leading + others, dearest)
