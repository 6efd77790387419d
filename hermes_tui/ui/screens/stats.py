"""Tokens and cost, for the profile, the current query or one conversation."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content

from hermes_tui.archive.archive import Archive, Family
from hermes_tui.archive.stats import Stats
from hermes_tui.errors import UserError
from hermes_tui.history.labels import cost_breakdown, link_name
from hermes_tui.history.periods import periods_between
from hermes_tui.history.records import Conversation, Link
from hermes_tui.history.usage import PERIODS, UNKNOWN_KEY, Group, Grouping
from hermes_tui.query.language import Query
from hermes_tui.text.figures import compact, dollars
from hermes_tui.text.i18n import N_, _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import bindings
from hermes_tui.ui.dialogs.base import Closable
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.tables import gauge, session_facts, usage_row
from hermes_tui.ui.widgets.bars import Bar, BarItem, KeyBar, tab_items, text_bar
from hermes_tui.ui.widgets.chart import Chart
from hermes_tui.ui.widgets.rows import Rows
from hermes_tui.ui.widgets.text_view import TextView
from hermes_tui.ui.workers import in_thread, shows_errors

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
_NOTES = {
    **dict.fromkeys(PERIODS, N_("A session counts on the day it started, also if it ran for several.")),
    "source": N_("Sub-agents count towards the source of their conversation."),
    "tool": N_("Hermes records no tokens per tool: these are the totals of the conversations that called it."),
}
_DEAREST = 100


class StatsScope(NamedTuple):
    title: str
    typed: str = ""
    """What selects the same conversations in the list."""
    query: Query = Query()
    family: Family | None = None


class StatsLink(NamedTuple):
    """Where a row leads: to the list of a query, or into a session."""

    query: str = ""
    session: str = ""


class _Table(NamedTuple):
    total: Group
    groups: list[Group]
    names: dict[str, str]


class StatsScreen(Closable[StatsLink]):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("choose"), *bindings("stats")]

    def __init__(self, archive: Archive, scopes: Sequence[StatsScope], *, catalogued: bool) -> None:
        super().__init__()
        self._archive = archive
        self._catalogued = catalogued
        self._scopes = list(scopes)
        self._view = 0
        self._by_tokens = self._estimating = False
        self._table: _Table | None = None
        self._stats: dict[str, Stats] = {}
        self._rows = Rows(self._draw)
        self._largest = 0.0
        self._chart = Chart()
        self._facts = TextView(self._describe, id="facts", focusable=False)
        table = text_bar(self._heading), self._rows, text_bar(self._total)
        self._box = Vertical(Bar(self._tabs), self._chart, *table, self._facts, classes="pane full")

    @property
    def _views(self) -> dict[Grouping, str]:
        if self._scopes[0].family is None:
            return _VIEWS
        return {"part": N_("Parts"), **{name: _VIEWS[name] for name in _VIEWS if name in ("model", "tool", "day")}}

    @property
    def _grouping(self) -> Grouping:
        return list(self._views)[self._view]

    @property
    def _groups(self) -> list[Group]:
        return self._table.groups if self._table else []

    def hints(self) -> dict[str, str]:
        return {"choose": _("read") if self._grouping == "part" else _("list")}

    def compose(self) -> ComposeResult:
        yield self._box
        yield KeyBar()

    def on_mount(self) -> None:
        self._load()

    def _load(self) -> None:
        scope, grouping = self._scopes[0], self._grouping
        self._box.border_title = Content(one_line(f"{_('Stats')} · {scope.title}"))
        self._rows.empty_text = _("Adding up…")
        self._chart.display, self._chart.columns, self._table = grouping in PERIODS, (), None
        self._rows.show(0)
        self._redraw()
        self._add_up(scope, grouping, self._estimating)

    @work(exclusive=True, description="")
    @shows_errors
    async def _add_up(self, scope: StatsScope, grouping: Grouping, estimating: bool) -> None:
        self._table = await in_thread(lambda checkpoint: self._compute(scope, grouping, estimating))
        self._rows.empty_text = _("There is nothing to count here.")
        self._rows.show(len(self._groups))
        self._redraw()

    def _compute(self, scope: StatsScope, grouping: Grouping, estimating: bool) -> _Table:
        archive = self._archive
        if not self._catalogued:
            archive.refresh()
        if scope.typed not in self._stats:
            self._stats[scope.typed] = Stats(archive, scope.query, scope.family and scope.family.conversation.id)
        prices = self.app.settings.prices if estimating else None
        limit = _DEAREST if grouping == "session" else None
        total, groups = self._stats[scope.typed].report(grouping, estimate_with=prices, limit=limit)
        names = {}
        if grouping in PERIODS:
            groups.sort(key=lambda group: (group.key != UNKNOWN_KEY, group.key), reverse=True)
        elif grouping == "session":
            names = {each.id: archive.heading(each) for each in archive.conversations([group.key for group in groups])}
        elif grouping == "job":
            newest = archive.conversations([group.last_conversation for group in groups])
            names = {each.job or "": _job_name(each) for each in newest}
        elif grouping == "part" and scope.family:
            names = _part_names(scope.family)
            order = {key: at for at, key in enumerate(names)}
            groups.sort(key=lambda group: order.get(group.key, len(order)))
        return _Table(total, groups, names)

    def _measure(self, group: Group) -> float:
        return group.usage.tokens if self._by_tokens else group.usage.cost or 0

    def _redraw(self) -> None:
        values = {group.key: self._measure(group) for group in self._groups}
        self._largest = max(values.values(), default=0)
        dated = values.keys() - {UNKNOWN_KEY} if self._grouping in PERIODS else set()
        periods = periods_between(min(dated), max(dated), self._grouping) if dated else []
        self._chart.columns = [(period, values.get(period, 0)) for period in periods]
        self._chart.figure = compact if self._by_tokens else dollars
        self.on_rows_moved()
        for widget in (self._rows, *self.query(Bar)):
            widget.refresh()

    def on_rows_moved(self) -> None:
        if self._groups:
            self._chart.point_at(self._groups[self._rows.cursor].key)
        self._chart.refresh()
        self._facts.reload()

    def on_rows_clicked(self) -> None:
        self.app.call_later(self.app.perform, "choose")

    def on_chart_clicked(self, event: Chart.Clicked) -> None:
        """Go to that period, or to the one before if it was idle."""
        self._rows.move_to(sum(group.key > event.column for group in self._groups if group.key != UNKNOWN_KEY))

    def _tabs(self, cells: int) -> list[BarItem]:
        labels = [[span(_(label))] for label in self._views.values()]
        return tab_items(self.app.colours, labels, self._view, self._choose_view, cells)

    def _heading(self, cells: int) -> Spans:
        return [span(" "), *usage_row([], None, cells - 3, self.app.colours.quiet)]

    def _total(self, cells: int) -> Spans:
        if self._table is None:
            return []
        total, style = self._table.total, self.app.colours.strong
        label = f"{total.key} · " + ngettext("{n} conversation", "{n} conversations", total.conversations)
        return [span(" "), *usage_row([span(label, style)], total.usage, cells - 3, style)]

    def _draw(self, row: int, line: int, cells: int) -> Spans:
        if self._table is None:
            return []
        colours, group = self.app.colours, self._table.groups[row]
        tint = colours.source(group.key) if self._grouping == "source" else None
        label = [span(one_line(self._table.names.get(group.key, group.key)), tint)]
        if group.calls is not None:
            label.append(span("  " + ngettext("{n} call", "{n} calls", group.calls), colours.quiet))
        elif self._grouping == "job":
            label.append(span("  " + ngettext("{n} run", "{n} runs", group.conversations), colours.quiet))
        if group.our_estimate is not None:
            estimate = _("+ our estimate {amount}").format(amount=dollars(group.our_estimate))
            label.append(span(f"  {estimate}", colours.warning))
        share = self._measure(group) / (self._largest or 1)
        return usage_row(label, group.usage, cells, bar=lambda room: gauge(share, room, colours.primary, colours))

    def _describe(self, cells: int) -> list[Spans]:
        colours, table, family = self.app.colours, self._table, self._scopes[0].family
        if table is None:
            return []
        lines = [[span(cost_breakdown(table.total.usage, table.total.our_estimate), colours.quiet)]]
        lines += [[span(_(_NOTES[self._grouping]), colours.quiet)]] if self._grouping in _NOTES else []
        if family:
            lines += [[span("─" * cells, colours.faint)], [span(_("The conversation's own parts"), colours.strong)]]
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
        self._by_tokens = not self._by_tokens
        self._redraw()

    def action_scope(self) -> None:
        self._scopes.append(self._scopes.pop(0))
        self._choose_view(0)

    def action_estimate(self) -> None:
        self._estimating = not self._estimating
        self._load()

    def action_choose(self) -> None:
        if not (self._table and self._table.groups):
            return
        group, scope = self._table.groups[self._rows.cursor], self._scopes[0]
        if scope.family and self._grouping == "part":
            session_id = group.key if group.key in scope.family.lineage.sessions else group.key.rpartition(":")[0]
            self.answer(StatsLink(session=session_id))
        elif not group.query:
            raise UserError(_("These sessions have no readable start time, so no filter lists them."))
        else:
            self.answer(StatsLink(f"{scope.typed} {group.query}".strip()))


def _job_name(run: Conversation) -> str:
    """A run's title is its job's name and a time."""
    name = (run.title or "").rpartition(" · ")[0] or run.title
    return f"{name} ({run.job})" if name else run.job or ""


def _part_names(family: Family) -> dict[str, str]:
    names = {}
    for number, key in enumerate(family.conversation.chain + family.conversation.subagents, 1):
        own = number <= len(family.conversation.chain)
        names[key] = f"{_('Part {n}').format(n=number) if own else link_name(Link.SUBAGENT)}  {key}"
        for row in family.lineage.sessions[key].side_tasks:
            names[f"{key}:{row.task}"] = f"↳ {_('Side tasks')}: {row.task}"
    return names
