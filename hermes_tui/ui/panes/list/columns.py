"""The figures beside a title, which give way on a narrow screen, and the date headings between the rows."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from math import inf
from typing import Literal, NamedTuple

from hermes_tui.api.results import Results
from hermes_tui.config.profiles import Profile
from hermes_tui.model.usage import Usage
from hermes_tui.query.language import Order
from hermes_tui.text.cells import width
from hermes_tui.text.clock import unix_time
from hermes_tui.text.dates import column_date, month_name, weekday_name
from hermes_tui.text.figures import UNKNOWN, compact, dollars, local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

TITLE_CELLS = 42
"""Forty letters, after the source's mark. No column that can be left out takes from them."""
ColumnName = Literal["model", "source", "size", "cost", "profile", "when"]
_SORTED_BY: dict[Order, ColumnName] = {"size": "size", "tokens": "size", "cost": "cost"}
_COST_CELLS = 6
_PROFILE_CELLS = 14


class Column(NamedTuple):
    name: ColumnName
    label: str
    cells: int
    """With the gap before it."""
    gives_way: bool


def columns_for(cells: int, order: Order, share_cells: int = 0, profile_cells: int = 0) -> list[Column]:
    """Choose the columns that fit. They give way from left to right, and shares take the place of the cost."""
    sorted_by = "cost" if share_cells else _SORTED_BY.get(order, "when")
    wanted: list[tuple[ColumnName, str, int]] = [
        ("model", _("Model"), 19),
        ("source", _("Source"), 8),
        ("size", _("Tokens") if order == "tokens" else _("Messages"), 5),
        ("cost", _("Share") if share_cells else _("Cost"), share_cells or _COST_CELLS),
        ("profile", _("Profile"), min(profile_cells, _PROFILE_CELLS)),
        ("when", _("Started") if order == "start" else _("When"), width(column_date(date(2000, 12, 28)))),
    ]
    staying = (sorted_by, "profile")
    columns = [
        Column(name, label, 1 + max(least, width(label)), name not in staying) for name, label, least in wanted if least
    ]
    for column in [each for each in columns if each.gives_way]:
        if cells - sum(each.cells for each in columns) < TITLE_CELLS:
            columns.remove(column)
    has_air = cells - sum(each.cells + 1 for each in columns) >= TITLE_CELLS
    return [each._replace(cells=each.cells + has_air) for each in columns]


def short_name(profile: Profile) -> str:
    return one_line(profile.name).replace(":default", "")


def short_cost(usage: Usage) -> str:
    """Write a cost in at most six cells. A trailing `+` means that some calls are unpriced."""
    if not usage.cost:
        label = usage.cost_label
        return label if _fits(label) else _("incl.") if usage.included and not usage.unpriced else UNKNOWN
    more = "+" if usage.unpriced else ""
    if usage.cost < 0.00995:
        return "$0.00+" if more else "<$0.01"
    exact = dollars(usage.cost) + more
    return exact if _fits(exact) else f"${compact(usage.cost)}{more}"


def _fits(label: str) -> bool:
    return width(label) <= _COST_CELLS


def _midnight(day: date) -> float:
    return unix_time(datetime(day.year, day.month, day.day))


def _group_of(moment: float, today: date) -> tuple[str, float]:
    """Give the name of a moment's group, and when that begins."""
    day, monday = date.fromtimestamp(moment), today - timedelta(today.weekday())
    for first, name in (
        (today + timedelta(1), _("In the future")),
        (today, _("Today")),
        (today - timedelta(1), _("Yesterday")),
        (monday, _("This week")),
        (monday - timedelta(7), _("Last week")),
    ):
        if day >= first:
            return name, _midnight(first)
    return month_name(day, today), _midnight(day.replace(day=1))


def date_groups(moments: Sequence[float | None], today: date) -> dict[int, str]:
    """Give each group's first row and name. `moments` are newest first, and end with those that are unknown."""
    groups: dict[int, str] = {}
    row = 0
    while row < len(moments):
        if not (moment := moments[row]):
            return groups | {row: _("No date")}
        groups[row], start = _group_of(moment, today)
        row = bisect_right(moments, -start, row + 1, key=lambda each: -each if each else inf)
    return groups


def groups_of(results: Results) -> dict[int, str]:
    """Give the date groups of a list. There are none unless its rows are in the order of time."""
    moments = results.moments
    if results.matches and results.request.newest_first:
        moments = [results.matches[key].last_active for key in results.keys]
    return date_groups(moments, date.today())


def when(moment: float | None, *, grouped: bool) -> str:
    """Write what a row's heading leaves unsaid of its time; with no heading, enough to stand alone."""
    if moment is None:
        return UNKNOWN
    day, today = date.fromtimestamp(moment), date.fromtimestamp(time.time())
    days_ago = (today - day).days
    if 0 <= days_ago <= grouped:
        return local_time(moment, "%H:%M")
    if 0 < days_ago <= (today.weekday() + 7 if grouped else 6):
        return weekday_name(day)
    return column_date(day) if days_ago > 0 and (grouped or days_ago < 330) else str(day.year)
