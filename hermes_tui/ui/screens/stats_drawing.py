"""Drawing a view of the stats: as rows, as stacked bars, or as turns under a curve."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property, partial
from heapq import nlargest
from itertools import zip_longest
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from hermes_tui.api.stats import Layer, Mover, PeriodChange
from hermes_tui.model.calls import LargeResult, TurnCost
from hermes_tui.model.labels import turn_events
from hermes_tui.model.usage import PERIODS, SHARED_OUT, UNKNOWN_KEY, Group, Grouping, Usage, days_of, periods_between
from hermes_tui.text.cells import pad, width
from hermes_tui.text.figures import UNKNOWN, compact, dollars, local_time, weekday_name
from hermes_tui.text.i18n import N_, _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.spans import SERIES, Colours, Spans, clipped, rule, span, spread, width_of
from hermes_tui.ui.widgets.figures import ChartColumn, Stack, gauge, stacked_gauge, usage_row

_BEFORE = {"day": N_("from the day before"), "week": N_("from the week before"), "month": N_("from the month before")}
_SO_FAR = {"week": N_("from the same days of the week before"), "month": N_("from the same days of the month before")}
_KINDS = {"model": N_("Model"), "job": N_("Cron job"), "chat": N_("Conversation")}
_COMPRESSED, _MISSED = "◆", "!"
_SIDE_BY_SIDE = 100
_GUTTER = 4
_OPTIONAL_COLUMNS = (2, 3, 4)


class StatsTable(NamedTuple):
    total: Group
    groups: list[Group]
    names: Mapping[str, str] = {}
    layers: Mapping[str, Mapping[str, Layer]] = {}
    """Of each period."""
    series: Sequence[str] = ()
    """The models or sources, in the order in which they get colours."""
    turns: Sequence[TurnCost] = ()


def share_label(part: Group, whole: Group, *, by_tokens: bool) -> str:
    figure = SHARED_OUT * part.apportioned + compact(part.usage.tokens) if by_tokens else part.cost_label
    all_of_it = whole.measured(by_tokens)
    return f"{figure} {part.measured(by_tokens) / all_of_it:4.0%}" if all_of_it else figure


class StatsDrawing:
    """Draws any view as a row for each group. The views that have a chart add to it."""

    def __init__(
        self, table: StatsTable, grouping: Grouping, stacked_by: Grouping, colours: Colours, *, by_tokens: bool
    ) -> None:
        self.table = table
        self.colours = colours
        self.figure: Callable[[float], str] = compact if by_tokens else dollars
        self._grouping = grouping
        self._series_kind = stacked_by if grouping in PERIODS else grouping
        self._by_tokens = by_tokens
        # Many providers never report cache writes or reasoning, and a column of zeros says nothing.
        unused = [at for at, count in enumerate(table.total.usage.counts) if not count and at in _OPTIONAL_COLUMNS]
        label_room = 28 if grouping in PERIODS else 46 if grouping in ("job", "session") else 34
        self._usage_row = partial(usage_row, without=unused, label_room=label_room)
        self._largest = max((group.measured(by_tokens) for group in table.groups), default=0) or 1

    @cached_property
    def _tints(self) -> dict[str, Style]:
        """A source has the colour that it has in the list, unless a larger one has taken that."""
        named, colours = self.table.series[:SERIES], self.colours
        tints: dict[str, Style] = {}
        for name in named if self._series_kind == "source" else ():
            if colours.source(name) not in tints.values():
                tints[name] = colours.source(name)
        free = (tint for tint in map(colours.series, range(SERIES)) if tint not in [*tints.values()])
        for name in named:
            if tint := tints.get(name) or next(free, None):
                tints[name] = tint
        return {name: tints[name] for name in named if name in tints}

    def scale_to(self, keys: Collection[str]) -> bool:
        """Give the gauges the chart's scale, so that an expensive day long ago flattens nothing. True if it changed."""
        before, shown = self._largest, (group for group in self.table.groups if group.key in keys)
        self._largest = max((group.measured(self._by_tokens) for group in shown), default=0) or before
        return self._largest != before

    def columns(self) -> list[ChartColumn]:
        return []

    def legend(self, keys: Sequence[str], cells: int) -> Spans:
        return []

    def why(self, row: int, change: PeriodChange | None, cells: int, lines: int) -> list[Spans]:
        """Draw what explains a row's figure."""
        return []

    def heading(self, cells: int) -> Spans:
        return self._usage_row([], None, cells, self.colours.quiet)

    def total(self, cells: int) -> Spans:
        total, style = self.table.total, self.colours.strong
        label = f"{total.key} · " + ngettext("{n} conversation", "{n} conversations", total.conversations)
        return self._usage_row([span(label, style)], total.usage, cells, style)

    def _label(self, group: Group) -> Spans:
        return [span(one_line(self.table.names.get(group.key, group.key)), self._tints.get(group.key))]

    def _remark(self, group: Group) -> Spans:
        remark = []
        if group.calls is not None:
            remark.append(span("  " + ngettext("{n} call", "{n} calls", group.calls), self.colours.quiet))
        elif self._grouping == "job":
            remark.append(span("  " + ngettext("{n} run", "{n} runs", group.conversations), self.colours.quiet))
        if group.our_estimate is not None:
            estimate = _("+ our estimate {amount}").format(amount=dollars(group.our_estimate))
            remark.append(span(f"  {estimate}", self.colours.warning))
        return remark

    def _stack(self, row: int) -> Stack:
        group = self.table.groups[row]
        return [(group.measured(self._by_tokens), self._tints.get(group.key, self.colours.primary))]

    def _gauge(self, row: int, cells: int) -> Spans:
        return stacked_gauge(
            [(amount / self._largest, style) for amount, style in self._stack(row)], cells, self.colours
        )

    def row(self, row: int, cells: int) -> Spans:
        group, bar = self.table.groups[row], partial(self._gauge, row)
        label, remark = self._label(group), self._remark(group)
        return self._usage_row(label, group.usage, cells, remark=remark, bar=bar, cost=group.cost_label)

    def _keyed(self, entries: Iterable[tuple[Segment, str]], cells: int) -> Spans:
        """Draw a legend, with its names cut so that all have a place."""
        listed = list(entries)
        for longest in range(40, 3, -1):
            names = [clipped([span(name, self.colours.quiet)], longest) for _sign, name in listed]
            spans = [
                each
                for (sign, _name), name in zip(listed, names, strict=True)
                for each in (sign, span(" "), *name, span("  "))
            ]
            if width_of(spans) - 2 <= cells:
                break
        return [span(" " * max(0, min(10, cells + 2 - width_of(spans)))), *spans[:-1]]

    def _panel(
        self,
        title: Spans,
        left: Callable[[int], list[Spans]],
        right: Callable[[int], list[Spans]],
        cells: int,
        lines: int,
    ) -> list[Spans]:
        """Draw two columns under a title, always `lines` high, so that nothing jumps as the cursor moves."""
        heading = rule([span("── ", self.colours.faint), *title, span(" ")], cells, self.colours)
        if cells < _SIDE_BY_SIDE:
            first, second = left(cells)[1:], right(cells)
            body = first + second if len(first) + 2 <= lines - 1 else first
        else:
            half = (cells - _GUTTER) // 2
            pairs = zip_longest(left(half), right(half), fillvalue=[span("")])
            body = [[*spread(one, [], half), span(" " * _GUTTER), *clipped(other, half)] for one, other in pairs]
        return [clipped(line, cells) for line in [heading, *body, *[[]] * lines][:lines]]


class PeriodDrawing(StatsDrawing):
    """Draws days, weeks or months, and how each differs from the one before."""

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


class TurnDrawing(StatsDrawing):
    """Draws a conversation's turns: the context as a curve above the cost, and what made each expensive."""

    def _amount(self, usage: Usage) -> float:
        return usage.tokens if self._by_tokens else usage.cost or 0

    def _stack(self, row: int) -> Stack:
        turn = self.table.turns[row]
        others = [self._amount(turn.subagents), self._amount(turn.side_tasks)]
        amounts = [max(0, self._amount(turn.group.usage) - sum(others)), *others]
        return [(amount, self.colours.series(at)) for at, amount in enumerate(amounts)]

    def _marks(self, turn: TurnCost) -> Spans:
        marks = [span(_COMPRESSED, self.colours.good)] * bool(turn.compressions)
        return marks + [span(_MISSED, self.colours.warning)] * bool(turn.cache_misses)

    def columns(self) -> list[ChartColumn]:
        return [
            ChartColumn(
                turn.group.key, str(row + 1), self._stack(row), turn.context, next(iter(self._marks(turn)), None)
            )
            for row, turn in enumerate(self.table.turns)
        ]

    def legend(self, keys: Sequence[str], cells: int) -> Spans:
        colours, turns = self.colours, self.table.turns
        entries = [
            (span("─", colours.accent), _("context"), True),
            (span("■", colours.series(0)), _("tokens") if self._by_tokens else _("cost"), True),
            (span("■", colours.series(1)), _("sub-agents"), any(self._amount(turn.subagents) for turn in turns)),
            (span("■", colours.series(2)), _("side tasks"), any(self._amount(turn.side_tasks) for turn in turns)),
            (span(_COMPRESSED, colours.good), _("compressed"), any(turn.compressions for turn in turns)),
            (span(_MISSED, colours.warning), _("cache miss"), any(turn.cache_misses for turn in turns)),
        ]
        return self._keyed(((sign, name) for sign, name, is_shown in entries if is_shown), cells)

    def _line(
        self, label: Spans, texts: Sequence[str], cells: int, style: Style | None, row: int | None = None
    ) -> Spans:
        titles = (_("Context"), _("Cached"), _("Calls"), _("Tokens"), _("Cost"))
        sizes = [max(least, width(title)) + 2 for least, title in zip((5, 4, 4, 5, 8), titles, strict=True)]
        figures = [span(pad(text, size, right=True), style) for text, size in zip(texts or titles, sizes, strict=True)]
        if cells < _SIDE_BY_SIDE:
            return spread(
                label,
                [figures[0], figures[2], figures[4]] if not self._by_tokens else [figures[0], *figures[2:4]],
                cells,
            )
        return spread(label, [*([] if row is None else self._gauge(row, cells // 7)), *figures], cells)

    def _figures(self, group: Group, context: int) -> list[str]:
        usage = group.usage
        cached = UNKNOWN if usage.cache_hit_rate is None else f"{usage.cache_hit_rate:.0%}"
        size = compact(context) if context else ""
        return [size, cached, compact(usage.api_calls), compact(usage.tokens), group.cost_label]

    def heading(self, cells: int) -> Spans:
        return self._line([], (), cells, self.colours.quiet)

    def total(self, cells: int) -> Spans:
        total, style = self.table.total, self.colours.strong
        label = f"{total.key} · " + ngettext("{n} turn", "{n} turns", len(self.table.turns))
        return self._line([span(label, style)], self._figures(total, 0), cells, style)

    def row(self, row: int, cells: int) -> Spans:
        turn, quiet = self.table.turns[row], self.colours.quiet
        marks = self._marks(turn)
        label = [span(f"{row + 1:{len(str(len(self.table.turns)))}}  {local_time(turn.at, '%m-%d %H:%M')} ", quiet)]
        label += [span(" " * (2 - len(marks))), *marks, span(f" {turn.words}")]
        return self._line(label, self._figures(turn.group, turn.context), cells, None, row)

    @cached_property
    def _largest_results(self) -> list[tuple[int, LargeResult]]:
        results = ((row, each) for row, turn in enumerate(self.table.turns) for each in turn.results)
        return nlargest(10, results, key=lambda each: each[1].size)

    def _result(self, result: LargeResult, cells: int, beside: str = "") -> Spans:
        """Draw a large tool result. A path loses its first folders rather than its name."""
        spans = [span(f"{compact(result.size)}B".rjust(5)), span(f" {one_line(result.tool, 40)} ", self.colours.quiet)]
        target, room = result.target, cells - width_of(spans) - width(beside) - 1
        while " " not in target and width(target) > room and "/" in target[2:]:
            target = "…" + target[target.index("/", 2) :]
        return spread([*spans, span(target)], [span(beside, self.colours.quiet)], cells)

    def _reasons(self, row: int, cells: int) -> list[Spans]:
        colours, turn = self.colours, self.table.turns[row]
        facts = [ngettext("{n} call", "{n} calls", turn.group.usage.api_calls)]
        before = next((each.context for each in reversed(self.table.turns[:row]) if each.context), 0)
        if turn.context:
            growth = f" ({'+' if turn.context >= before else '−'}{compact(abs(turn.context - before))})" * bool(before)
            facts.append(f"{_('context')} {compact(turn.context)}{growth}")
        for name, usage in ((_("sub-agents"), turn.subagents), (_("side tasks"), turn.side_tasks)):
            facts += [f"{name} {self.figure(amount)}"] if (amount := self._amount(usage)) else []
        summary = [span(" · ".join(facts))]
        for mark, event in zip(self._marks(turn), turn_events(turn), strict=True):
            summary += [span(" · "), span(event, mark.style)]
        return [[span(_("This turn"), colours.quiet)], summary, *(self._result(each, cells) for each in turn.results)]

    def why(self, row: int, change: PeriodChange | None, cells: int, lines: int) -> list[Spans]:
        colours, turn = self.colours, self.table.turns[row]
        share = share_label(turn.group, self.table.total, by_tokens=self._by_tokens)
        title = [span(_("Turn {n}").format(n=row + 1), colours.strong), span(f"  {share}")]

        def largest(room: int) -> list[Spans]:
            listed = [self._result(each, room, _("Turn {n}").format(n=at + 1)) for at, each in self._largest_results]
            return [[span(_("Largest tool results"), colours.quiet)], *listed] if listed else []

        return self._panel(title, partial(self._reasons, row), largest, cells, lines)
