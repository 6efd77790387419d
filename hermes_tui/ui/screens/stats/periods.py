"""Days, weeks and months: stacked bars, and how each differs from the one before."""

from collections.abc import Sequence
from datetime import date

from rich.segment import Segment

from hermes_tui.api.stats_changes import Mover, PeriodChange
from hermes_tui.model.periods import days_of, periods_between
from hermes_tui.model.usage import SHARED_OUT, UNKNOWN_KEY, Group
from hermes_tui.text.cells import pad, width
from hermes_tui.text.dates import weekday_name
from hermes_tui.text.i18n import N_, _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.screens.stats.drawing import StatsDrawing, share_label
from hermes_tui.ui.spans import Spans, span, spread
from hermes_tui.ui.tables import gauge
from hermes_tui.ui.widgets.chart import ChartColumn, Stack

_BEFORE = {"day": N_("from the day before"), "week": N_("from the week before"), "month": N_("from the month before")}
_SO_FAR = {"week": N_("from the same days of the week before"), "month": N_("from the same days of the month before")}
_KINDS = {"model": N_("Model"), "job": N_("Cron job"), "chat": N_("Conversation")}


class PeriodDrawing(StatsDrawing):
    def _stack_of(self, period: str) -> Stack:
        layers = self.table.layers.get(period, {})
        amounts = {name: layer.tokens if self._by_tokens else layer.cost for name, layer in layers.items()}
        named = [(amounts.pop(name), tint) for name, tint in self._tints.items() if name in amounts]
        return [*named, (sum(amounts.values()), self.colours.quiet)]

    def _stack(self, row: int) -> Stack:
        return self._stack_of(self.table.groups[row].key)

    def columns(self) -> list[ChartColumn]:
        dated = {group.key for group in self.table.groups} - {UNKNOWN_KEY}
        periods = periods_between(min(dated), max(dated), self._grouping) if dated else []
        return [ChartColumn(key, key if self._grouping == "month" else key[5:], self._stack_of(key)) for key in periods]

    def legend(self, keys: Sequence[str], cells: int) -> Spans:
        layers = (each for key in keys for each in self.table.layers.get(key, {}).items())
        seen = {name for name, layer in layers if (layer.tokens if self._by_tokens else layer.cost)}
        short = [name.rpartition("/")[2] for name in seen]
        entries = [
            (span("■", tint), one_line(tail if short.count(tail := name.rpartition("/")[2]) == 1 else name))
            for name, tint in self._tints.items()
            if name in seen
        ]
        return self._keyed(
            entries + [(span("■", self.colours.quiet), _("others"))] * bool(seen - self._tints.keys()), cells
        )

    def _label(self, group: Group) -> Spans:
        if group.key == UNKNOWN_KEY or self._grouping == "month":
            return [span(group.key)]
        first, last = days_of(group.key, self._grouping)
        beside = weekday_name(date.fromisoformat(first)) if first == last else f"{first[5:]} – {last[5:]}"
        return [span(group.key), span(f"  {beside}", self.colours.quiet)]

    def _signed(self, change: float, room: int = 0) -> Segment:
        text = f"{'▲' if change > 0 else '▼'} {self.figure(abs(change))}"
        return span(text.rjust(room), self.colours.warning if change > 0 else self.colours.good)

    def _mover(self, mover: Mover, cells: int) -> Spans:
        room = max(width(_(kind)) for kind in _KINDS.values()) + 2
        tint = self._tints.get(mover.name) if mover.kind == self._series_kind else None
        label = [span(pad(_(_KINDS[mover.kind]), room), self.colours.quiet), span(one_line(mover.name), tint)]
        return spread(label, [self._signed(mover.change, 10)], cells)

    def why(self, row: int, change: PeriodChange | None, cells: int, lines: int) -> list[Spans]:
        colours, group = self.colours, self.table.groups[row]
        title = [span(group.key, colours.strong)]
        if change is None or change.period != group.key:
            return self._panel(title, lambda _cells: [], lambda _cells: [], cells, lines)
        difference = round(change.now - change.before, 9)
        title += [
            span(f"  {SHARED_OUT * group.apportioned}{self.figure(change.now)}  "),
            self._signed(difference) if difference else span("="),
        ]
        title += [span(f" ({difference / change.before:+,.0%})")] if difference and change.before else []
        title.append(span(" " + _((_SO_FAR if change.is_partial else _BEFORE)[self._grouping]), colours.quiet))

        def movers(room: int) -> list[Spans]:
            listed = [self._mover(each, room) for each in change.movers]
            return [[span(_("What changed most"), colours.quiet)], *listed] if listed else []

        def costliest(room: int) -> list[Spans]:
            found = [[span(_("What cost most"), colours.quiet)]] if change.costliest else []
            for name, part in change.costliest:
                bar = gauge(part.measured(self._by_tokens) / (change.now or 1), room // 6, colours.primary, colours)
                figures = span(share_label(part, group, by_tokens=self._by_tokens).rjust(15))
                found.append(spread([span(one_line(name))], [*bar, figures], room))
            return found

        return self._panel(title, movers, costliest, cells, lines)
