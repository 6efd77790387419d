"""The figures beside a title: which there is room for, and what they are called."""

from datetime import date
from typing import Literal, NamedTuple

from hermes_tui.config.profiles import Profile
from hermes_tui.model.usage import Usage
from hermes_tui.query.language import Order
from hermes_tui.text.cells import width
from hermes_tui.text.dates import column_date
from hermes_tui.text.figures import UNKNOWN, compact, dollars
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
    """From left to right, which is also the order in which they give way. Shares take the place of the cost."""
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
    """At most six cells. A trailing `+` means that some calls are unpriced."""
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
