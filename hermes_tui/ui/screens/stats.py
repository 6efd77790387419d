"""Tokens and cost, for the profile, the current query or one conversation."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import ClassVar, NamedTuple, get_args

from textual.binding import BindingType
from textual.widget import Widget

from hermes_tui.api.archive import Family
from hermes_tui.api.stats import JointStats, Layer, PeriodChange, Prices, Stats, compared
from hermes_tui.errors import UserError
from hermes_tui.model.labels import cost_breakdown, link_name, shared_out_note
from hermes_tui.model.records import Link
from hermes_tui.model.transcript import RowPart
from hermes_tui.model.usage import PERIODS, UNKNOWN_KEY, Group, Grouping
from hermes_tui.query.terms import Hit
from hermes_tui.text.cells import width
from hermes_tui.text.i18n import N_, _
from hermes_tui.ui.keys import bindings
from hermes_tui.ui.screens.report import Report, Scope, session_facts
from hermes_tui.ui.screens.stats_drawing import (
    PeriodDrawing,
    StatsDrawing,
    StatsTable,
    TurnDrawing,
    share_label,
)
from hermes_tui.ui.spans import Spans, rule, span
from hermes_tui.ui.widgets.bars import Bar, BarItem, tab_items, text_bar
from hermes_tui.ui.widgets.figures import Chart
from hermes_tui.ui.widgets.text import TextView
from hermes_tui.ui.workers import FRAME_SECONDS, background, run_blocking

_VIEWS: dict[Grouping, str] = {
    "day": N_("Days"),
    "week": N_("Weeks"),
    "month": N_("Months"),
    "model": N_("Models"),
    "source": N_("Sources"),
    "tool": N_("Tools"),
    "job": N_("Cron jobs"),
    "session": N_("Costliest"),
}
_JOINT_VIEWS: dict[Grouping, str] = {"profile": N_("Profiles"), "agent": N_("Agents")}
_OWN_VIEWS: dict[Grouping, str] = {
    "part": N_("Parts"),
    "turn": N_("Turns"),
    **{name: label for name, label in _VIEWS.items() if name in ("day", "model", "tool")},
}
_NOTES = {
    "source": N_("Sub-agents count towards the source of their conversation."),
    "tool": N_("Tokens are not recorded per tool: these are the totals of the conversations that called it."),
}
_COSTLIEST = 100
_RECENT_DAYS = 60
_FIXED_LINES = 8  # The border, the tabs, the legend, the heading, the total, the note and the footer.


class StatsLink(NamedTuple):
    """Where a row leads: to the list of a query, or into a session."""

    query: str = ""
    shares: Mapping[str, str] = {}
    """What each conversation of that list adds to the row, largest first."""
    session: str = ""
    turn: Hit | None = None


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


def _table_of(
    stats: JointStats, family: Family | None, grouping: Grouping, stacked_by: Grouping, prices: Prices | None
) -> StatsTable:
    """Add up what a view lists, with estimates if there are `prices`. This blocks."""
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


class StatsScreen(Report[StatsLink]):
    BINDINGS: ClassVar[list[BindingType]] = bindings("stats")

    def __init__(self, scopes: Sequence[Scope]) -> None:
        super().__init__()
        self._scopes = list(scopes)
        self._view = 0
        self._stacked_by: Grouping = "model"
        self._wants_tokens: bool | None = None
        self._by_tokens = self._estimating = False
        self._drawing: StatsDrawing | None = None
        self._change: PeriodChange | None = None
        self._stats: dict[str, JointStats] = {}
        self._chart = Chart()
        self._legend = text_bar(self._legend_line)
        self._facts = TextView(self._describe, id="facts", focusable=False)

    @property
    def _views(self) -> dict[Grouping, str]:
        scope = self._scopes[0]
        return _OWN_VIEWS if scope.family else _VIEWS | _JOINT_VIEWS if len(scope.archives) > 1 else _VIEWS

    @property
    def _grouping(self) -> Grouping:
        return list(self._views)[self._view]

    @property
    def _groups(self) -> list[Group]:
        return self._drawing.table.groups if self._drawing else []

    @property
    def _why_lines(self) -> int:
        height = self.app.size.height
        return 0 if height < 20 else 4 if height < 30 else min(9, height // 6)

    def hints(self) -> dict[str, str]:
        hints = {"choose": _("read") if self._grouping in ("part", "turn") else _("list")}
        return hints if self._grouping in PERIODS else hints | {"stack": ""}

    def body(self) -> Iterable[Widget]:
        table = text_bar(self._heading), self.rows, text_bar(self._total)
        return Bar(self._tabs), self._chart, self._legend, *table, self._facts

    def on_mount(self) -> None:
        self._load()
        self.app.theme_changed_signal.subscribe(self, lambda _theme: self.call_later(self._redraw))

    def _redraw(self) -> None:
        if self._drawing:
            self._show(self._drawing.table)

    def on_resize(self) -> None:
        gap = int(self.app.size.height >= 30)
        room = self.app.size.height - _FIXED_LINES - self._why_lines - gap
        self._chart.styles.margin = (gap, 1, 0, 1)
        self.call_after_refresh(self._rescale)
        self._chart.styles.height = max(3, min(22, room * (13 if self._grouping == "turn" else 11) // 20 + 1 - gap))

    def _load(self, *, keep_place: bool = False) -> None:
        scope = self._scopes[0]
        self.show_title(_("Stats"), scope.title, _("with our estimates") * self._estimating)
        if not keep_place:
            self.rows.empty_text = _("Adding up…")
            self._chart.display = self._legend.display = self._grouping in (*PERIODS, "turn")
            self.on_resize()
            self._show(None)
        prices = self.app.settings.prices if self._estimating else None
        self._add_up(scope, self._grouping, self._stacked_by, prices)

    def _stats_of(self, scope: Scope) -> JointStats:
        if scope.typed not in self._stats:
            for archive in scope.archives:
                archive.refresh()
            conversation = scope.family and scope.family.conversation.id
            self._stats[scope.typed] = JointStats([Stats(each, scope.query, conversation) for each in scope.archives])
        return self._stats[scope.typed]

    @background()
    async def _add_up(self, scope: Scope, grouping: Grouping, stacked_by: Grouping, prices: Prices | None) -> None:
        table = await run_blocking(lambda: _table_of(self._stats_of(scope), scope.family, grouping, stacked_by, prices))
        self.rows.empty_text = _("There is nothing to count here.")
        self._show(table)

    def _show(self, table: StatsTable | None) -> None:
        cursor, self._change, grouping = self.rows.cursor if self._drawing else None, None, self._grouping
        self.workers.cancel_group(self, self._compare.__qualname__)
        if table is None:
            self._drawing = None
            self._chart.show((), str)
        else:
            # Where nothing has a price, a chart of the cost would be empty.
            lacks_prices = bool(table.total.usage.tokens and not table.total.usage.cost)
            self._by_tokens = lacks_prices if self._wants_tokens is None else self._wants_tokens
            kind = PeriodDrawing if grouping in PERIODS else TurnDrawing if grouping == "turn" else StatsDrawing
            self._drawing = kind(table, grouping, self._stacked_by, self.app.colours, by_tokens=self._by_tokens)
            self._chart.show(self._drawing.columns(), self._drawing.figure, with_curve=grouping == "turn")
        if cursor is None and grouping == "turn":
            cursor = max(range(len(self._groups)), key=lambda at: self._groups[at].measured(self._by_tokens), default=0)
        self.rows.show(len(self._groups), cursor or 0)
        self.show_note(shared_out_note() * any(group.apportioned for group in self._groups))
        self.on_rows_moved()
        self.redraw_bars()

    def on_rows_moved(self) -> None:
        if self._groups:
            self._chart.point_at(key := self._groups[self.rows.cursor].key)
            self._rescale()
            if self._grouping in PERIODS and key != UNKNOWN_KEY:
                self._compare(self._scopes[0], key, self._grouping, self._by_tokens)
        self._facts.reload()

    def _rescale(self) -> None:
        """Let the legend and the gauges follow the part of the chart that is in view."""
        if self._drawing and self._drawing.scale_to(set(self._chart.keys_in_view)):
            self.rows.refresh()
        self._legend.refresh()

    @background()
    async def _compare(self, scope: Scope, period: str, grouping: Grouping, by_tokens: bool) -> None:
        await asyncio.sleep(FRAME_SECONDS)
        stats = self._stats[scope.typed]
        self._change = await run_blocking(compared, stats, period, grouping, date.today(), by_tokens=by_tokens)
        self._facts.reload()

    def on_chart_clicked(self, event: Chart.Clicked) -> None:
        """Go to that turn or period, or to the period before if it was idle."""
        keys = [group.key for group in self._groups if group.key != UNKNOWN_KEY]
        self.rows.move_to(keys.index(event.column) if event.column in keys else sum(key > event.column for key in keys))

    def _tabs(self, cells: int) -> list[BarItem]:
        labels = [[span(_(label))] for label in self._views.values()]
        return tab_items(self.app.colours, labels, self._view, self._choose_view, cells)

    def _legend_line(self, cells: int) -> Spans:
        return [span(" "), *self._drawing.legend(self._chart.keys_in_view, cells - 2)] if self._drawing else []

    def _heading(self, cells: int) -> Spans:
        return [span(" "), *self._drawing.heading(cells - 3)] if self._drawing else []

    def _total(self, cells: int) -> Spans:
        return [span(" "), *self._drawing.total(cells - 3)] if self._drawing else []

    def draw_row(self, row: int, line: int, cells: int) -> Spans:
        return self._drawing.row(row, cells) if self._drawing else []

    def _describe(self, cells: int) -> list[Spans]:
        colours, drawing, family = self.app.colours, self._drawing, self._scopes[0].family
        if drawing is None:
            return []
        lines = drawing.why(self.rows.cursor, self._change, cells, self._why_lines) if self._groups else []
        breakdown = cost_breakdown(drawing.table.total.usage, drawing.table.total.our_estimate)
        while self._chart.display and width(breakdown) > cells:  # The views without a chart have room for all of it.
            breakdown = breakdown.rpartition(" · ")[0]
        lines.append([span(breakdown, colours.quiet)])
        lines += [[span(_(_NOTES[self._grouping]), colours.quiet)]] if self._grouping in _NOTES else []
        if family and not self._chart.display:
            lines += [rule([], cells, colours), [span(_("The conversation's own parts"), colours.strong)]]
            lines += session_facts(family.parts, colours, cells)
        return lines

    def _choose_view(self, view: int) -> None:
        self._view = view % len(self._views)
        self._load()

    def action_next_view(self) -> None:
        self._choose_view(self._view + 1)

    def action_previous_view(self) -> None:
        self._choose_view(self._view - 1)

    def action_measure(self) -> None:
        self._wants_tokens = self._by_tokens = not self._by_tokens
        self._redraw()

    def action_stack(self) -> None:
        if self._grouping in PERIODS:
            self._stacked_by = "source" if self._stacked_by == "model" else "model"
            self._load(keep_place=True)

    def action_scope(self) -> None:
        self._scopes.append(self._scopes.pop(0))
        self._choose_view(0)

    def action_estimate(self) -> None:
        self._estimating = not self._estimating
        self._load(keep_place=True)

    async def action_choose(self) -> None:
        if not (self._drawing and self._groups):
            return
        group, scope, grouping = self._groups[self.rows.cursor], self._scopes[0], self._grouping
        if scope.family and grouping == "part":
            session_id = group.key if group.key in scope.family.lineage.sessions else group.key.rpartition(":")[0]
            self.answer(StatsLink(session=session_id))
        elif scope.family and grouping == "turn":
            root, prompt = scope.family.conversation.id, self._drawing.table.turns[self.rows.cursor].prompt
            hit = Hit(root, root, prompt.id, get_args(RowPart).index(prompt.piece), 0) if prompt else None
            self.answer(StatsLink(session=root, turn=hit))
        elif not group.query:
            raise UserError(_("These sessions have no readable start time, so no filter lists them."))
        else:
            shares = await self._shares(self._stats[scope.typed], group) if grouping in (*PERIODS, "model") else {}
            self.answer(StatsLink(f"{scope.typed} {group.query}".strip(), shares))

    async def _shares(self, stats: JointStats, whole: Group) -> dict[str, str]:
        grouping, by_tokens = self._grouping, self._by_tokens
        parts = await run_blocking(stats.shares, grouping, whole.key)
        parts.sort(key=lambda part: -part.measured(by_tokens))
        return {part.key: share_label(part, whole, by_tokens=by_tokens) for part in parts}
