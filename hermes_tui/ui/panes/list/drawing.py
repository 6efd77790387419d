"""Draws the list: its columns, its date groups, and each conversation's title and snippet."""

import time
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from math import inf
from typing import Literal, NamedTuple

from rich.segment import Segment
from rich.style import Style

from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ListRequest, ResultRow, Results
from hermes_tui.config.profiles import Profile
from hermes_tui.model.labels import whereabouts
from hermes_tui.model.records import Conversation, CronJob
from hermes_tui.model.usage import Usage
from hermes_tui.query.language import Order
from hermes_tui.query.snippets import Snippet, fit_snippet, highlights
from hermes_tui.query.terms import Match, Term
from hermes_tui.text.cells import clip, pad, width
from hermes_tui.text.figures import (
    UNKNOWN,
    column_date,
    compact,
    dollars,
    local_time,
    month_name,
    unix_time,
    weekday_name,
)
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.spans import Colours, Spans, clipped, painted, span, width_of

SOURCE_MARK = "▪"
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


def _states(conversation: Conversation, job: CronJob | None, colours: Colours) -> Spans:
    if job:
        return [span(f"  {ngettext('{n} run', '{n} runs', job.runs)}", colours.accent)]
    states = [span(f"  {whereabouts(conversation)}", colours.error if conversation.deleted else colours.good)]
    states = states if conversation.kept else []
    return states + ([span(f"  {_('archived')}", colours.warning)] if conversation.archived else [])


def _tags(tags: Sequence[str], cells: int) -> str:
    """Give as many whole tags as fit, and a sign if there are more."""
    names = [f" #{one_line(tag, 30)}" for tag in tags[:cells]]
    tries = ("".join(names[:count]) + " #…" * (count < len(tags)) for count in range(len(names), -1, -1))
    return next((text for text in tries if width(text) <= cells), "")


def _speaker(snippet: Snippet, colours: Colours, *, by_subagent: bool) -> tuple[str, Style]:
    origin = snippet.origin
    if origin is None:
        return _("Title") if snippet.highlights else _("You"), colours.quiet
    if origin.kind == "tool":
        return one_line(origin.tool, 40) or _("Tool"), colours.accent
    if by_subagent and origin.kind in ("prompt", "reply"):
        return _("Sub-agent") if origin.kind == "reply" else "Hermes", colours.good
    return {
        "prompt": (_("You"), colours.primary),
        "reply": ("Hermes", colours.good),
        "reasoning": (_("Reasoning"), colours.secondary),
        "context": (_("Context"), colours.secondary),
        "summary": (_("Summary"), colours.secondary),
        "notice": (_("Notice"), colours.secondary),
    }[origin.kind]


class ListDrawing:
    """Draws the rows of one list, at one width. `shares` stand in for the costs."""

    def __init__(
        self, request: ListRequest, archives: Sequence[Archive], shares: Mapping[str, str], cells: int, colours: Colours
    ) -> None:
        self.cells = cells
        self.colours = colours
        self._shares = shares
        self._order = "activity" if request.query.has_text else request.order
        names = [short_name(each.profile) for each in archives] if len(archives) > 1 else []
        share_cells, profile_cells = (max(map(width, each), default=0) for each in (shares.values(), names))
        self._columns = columns_for(cells, self._order, share_cells, profile_cells)

    def _cell(self, column: Column, row: ResultRow, job: CronJob | None, grouped: bool) -> Segment:
        conversation, colours = row.conversation, self.colours
        usage, style = job.usage if job else conversation.usage_total, colours.quiet
        match column.name:
            case "model":
                text = one_line(conversation.model or "", 80).rpartition("/")[2] or UNKNOWN
            case "source":
                text, style = one_line(conversation.surface, 20), colours.source(conversation.surface)
            case "size":
                text = compact(usage.tokens if self._order == "tokens" else conversation.size)
            case "cost":
                text = self._shares.get(conversation.id, UNKNOWN) if self._shares else short_cost(usage)
                style = Style() if self._shares or (usage.cost or 0) >= 1 else style
            case "profile":
                text, style = short_name(row.archive.profile), colours.secondary
            case "when":
                moment = conversation.started_at if self._order == "start" else conversation.last_active
                text = when(moment, grouped=grouped)
        return span(" " + pad(text, column.cells - 1, right=True), style)

    def title(
        self, row: ResultRow, job: CronJob | None, badge: Spans, terms: Sequence[Term], *, grouped: bool
    ) -> Spans:
        conversation, colours = row.conversation, self.colours
        title = [span(row.heading, None if conversation.size else colours.quiet)]
        if terms:
            title = painted(title, highlights(row.heading, terms), colours.warning + colours.strong)
        start = [span(f"{SOURCE_MARK} ", colours.source(conversation.surface)), *badge]
        start += [span("★ ", colours.warning)] if conversation.pinned else []
        states, columns = _states(conversation, job, colours), list(self._columns)
        room = self.cells - sum(column.cells for column in columns) - width_of([*start, *states])
        # Marks do not cost a title its letters: this row does without a minor figure instead.
        while room < min(width(row.heading), TITLE_CELLS - 2) and columns[0].gives_way:
            room += columns.pop(0).cells
        title = clipped(title, room)
        room -= width_of(title)
        extras = [span(_tags(row.tags, room), colours.secondary)]
        if len(conversation.chain) > 1:
            parts = f"  {ngettext('{n} part', '{n} parts', len(conversation.chain))}"
            extras += [span(parts, colours.quiet)] if width_of(extras) + width(parts) <= room else []
        figures = [self._cell(column, row, job, grouped) for column in columns]
        return [*start, *title, *states, *extras, span(" " * (room - width_of(extras))), *figures]

    def snippet(self, row: ResultRow, match: Match | None, terms: Sequence[Term]) -> Spans:
        from hermes_tui.query.plain_snippets import plain_snippet  # The first frame does without.

        colours, snippet = self.colours, row.snippet
        if snippet is None or match is None:
            return [span("  " + _("The text that matched has been changed or deleted."), colours.quiet)]
        by_subagent = any(
            hit.chain != row.conversation.id for hit in match.hits if hit.message_id == snippet.message_id
        )
        name, style = _speaker(snippet, colours, by_subagent=by_subagent)
        speaker = "  " + _("{speaker}: ").format(speaker=clip(name, max(8, self.cells // 4)))
        fitted = fit_snippet(plain_snippet(snippet, terms), max(1, self.cells - width(speaker)), whole_words=True)
        text = painted([span(fitted.text, colours.quiet)], fitted.highlights, colours.plain + colours.match)
        return [span(speaker, style), *text]

    def border(self, title: str, border: Style, *, labelled: bool) -> Spans:
        """Draw the top border, with each column's label above it, so that the labels take no row."""
        labels: Spans = []
        for column in self._columns if labelled else ():
            gap = (" " if labels else "─") * (column.cells - width(column.label) - 1)
            labels += [span(f"{gap} ", border), span(column.label, self.colours.quiet)]
        start = clipped([span(f" {title} ", self.colours.heading)], self.cells + 1 - width_of(labels))
        rule = "─" * (self.cells + 1 - width_of([*start, *labels]))
        return [span("╭", border), *start, span(rule, border), *labels, span(" ╮" if labels else "─╮", border)]
