"""What each view of the stats screen lists. All of it blocks, and none of it draws."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hermes_tui.api.archive import Family
from hermes_tui.api.stats import JointStats, Layer, Prices
from hermes_tui.model.labels import link_name
from hermes_tui.model.records import Link
from hermes_tui.model.turn_costs import TurnCost
from hermes_tui.model.usage import PERIODS, UNKNOWN_KEY, Group, Grouping
from hermes_tui.text.i18n import _

_COSTLIEST = 100
_RECENT_DAYS = 60


class StatsTable(NamedTuple):
    total: Group
    groups: list[Group]
    names: Mapping[str, str] = {}
    layers: Mapping[str, Mapping[str, Layer]] = {}
    """Of each period."""
    series: Sequence[str] = ()
    """The models or sources, in the order in which they get colours."""
    turns: Sequence[TurnCost] = ()


class StatsView(NamedTuple):
    grouping: Grouping
    stacked_by: Grouping
    prices: Prices | None
    """For estimates, if they are wanted."""


def _series(days: Mapping[str, Mapping[str, Layer]]) -> list[str]:
    """Order the models or sources. Those in use of late come first, since the chart opens there."""
    recent = sorted(days.keys() - {UNKNOWN_KEY})[-_RECENT_DAYS:]
    lately: Counter[str] = Counter()
    ever: Counter[str] = Counter()
    for counter, keys in ((lately, recent), (ever, days)):
        for key in keys:
            counter.update({name: int(layer.tokens) for name, layer in days[key].items()})
    return sorted(ever, key=lambda name: (-lately[name], -ever[name], name))


def _part_names(family: Family) -> dict[str, str]:
    names = {}
    for number, key in enumerate(family.conversation.chain + family.conversation.subagents, 1):
        own = number <= len(family.conversation.chain)
        names[key] = f"{_('Part {n}').format(n=number) if own else link_name(Link.SUBAGENT)}  {key}"
        for row in family.lineage.sessions[key].side_tasks:
            names[f"{key}:{row.task}"] = f"↳ {_('Side tasks')}: {row.task}"
    return names


def table_of(stats: JointStats, family: Family | None, view: StatsView) -> StatsTable:
    grouping, stacked_by, prices = view
    if grouping == "turn" and family:
        own = stats.profiles[0]
        (total, groups), turns = own.by_turn(own.archive.family(family.conversation.id), estimate_with=prices)
        return StatsTable(total, groups, turns=turns)
    if grouping in (*PERIODS, "model", "source"):
        total, groups = stats.report(grouping, estimate_with=prices)
        days = stats.layers("day", stacked_by if grouping in PERIODS else grouping)
        if grouping not in PERIODS:
            return StatsTable(total, groups, series=_series(days))
        groups.sort(key=lambda group: (group.key != UNKNOWN_KEY, group.key), reverse=True)
        layers = days if grouping == "day" else stats.layers(grouping, stacked_by)
        return StatsTable(total, groups, layers=layers, series=_series(days))
    total, groups = stats.report(grouping, estimate_with=prices, limit=_COSTLIEST if grouping == "session" else None)
    names = {}
    if grouping == "session":
        names = {group.key: stats.heading(group) for group in groups}
    elif grouping == "job":
        names = {group.key: group.label for group in groups}
    elif grouping == "part" and family:
        names = _part_names(family)
        order = {key: at for at, key in enumerate(names)}
        groups.sort(key=lambda group: order.get(group.key, len(order)))
    return StatsTable(total, groups, names)
