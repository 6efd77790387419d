"""Compares a period's usage with that of the one before."""

from datetime import date
from typing import NamedTuple

from hermes_tui.api.stats import JointStats
from hermes_tui.model.periods import days_before, days_of
from hermes_tui.model.usage import Group, Grouping, Report

_KINDS: tuple[Grouping, ...] = ("model", "job", "chat")
_NAMED = 8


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
    costliest: list[tuple[str, Group]]
    """Conversations and cron jobs by name, with their shares of the period."""


def _changes(now: Report, before: Report, *, by_tokens: bool) -> list[tuple[Group, float]]:
    groups = {(group.profile, group.key): group for group in (*before.groups, *now.groups)}
    new, old = (
        {(group.profile, group.key): group.measured(by_tokens) for group in each.groups} for each in (now, before)
    )
    changes = ((group, round(new.get(key, 0) - old.get(key, 0), 9)) for key, group in groups.items())
    return sorted((each for each in changes if each[1]), key=lambda each: (-abs(each[1]), each[0].key))


def compared(
    stats: JointStats, period: str, grouping: Grouping, today: date, *, by_tokens: bool = False
) -> PeriodChange:
    """Find the models, cron jobs and conversations whose cost changed most since the period before."""
    days, (earlier, is_partial) = days_of(period, grouping), days_before(period, grouping, today)
    leading, others, undated = [], [], stats.undated
    for kind in _KINDS:
        now, before = stats.report(kind, days=days), undated.report(kind, days=earlier)
        changes = _changes(now, before, by_tokens=by_tokens)[:_NAMED]
        movers = [Mover(kind, stats.heading(group), change) for group, change in changes]
        leading += movers[:1]
        others += movers[1:]
    others.sort(key=lambda mover: -abs(mover.change))
    top = stats.costliest(_NAMED, days, by_tokens=by_tokens)
    costliest = [(stats.heading(group), group) for group in top]
    figures = (each.total.measured(by_tokens) for each in (now, before))
    return PeriodChange(period, next(figures), next(figures), is_partial, leading + others, costliest)
