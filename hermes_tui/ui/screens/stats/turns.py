"""A conversation's turns: the context as a curve above the cost, and what made each expensive."""

from collections.abc import Sequence
from functools import cached_property, partial
from heapq import nlargest

from rich.style import Style

from hermes_tui.model.labels import turn_events
from hermes_tui.model.turn_costs import LargeResult, TurnCost
from hermes_tui.model.usage import Group, Usage
from hermes_tui.text.cells import pad, width
from hermes_tui.text.figures import UNKNOWN, compact, local_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.screens.stats.drawing import SIDE_BY_SIDE, StatsDrawing, share_label
from hermes_tui.ui.spans import Spans, span, spread, width_of
from hermes_tui.ui.widgets.chart import ChartColumn, Stack

_COMPRESSED, _MISSED = "◆", "!"


class TurnDrawing(StatsDrawing):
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
        if cells < SIDE_BY_SIDE:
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

    def why(self, row: int, cells: int, lines: int) -> list[Spans]:
        colours, turn = self.colours, self.table.turns[row]
        share = share_label(turn.group, self.table.total, by_tokens=self._by_tokens)
        title = [span(_("Turn {n}").format(n=row + 1), colours.strong), span(f"  {share}")]

        def largest(room: int) -> list[Spans]:
            listed = [self._result(each, room, _("Turn {n}").format(n=at + 1)) for at, each in self._largest_results]
            return [[span(_("Largest tool results"), colours.quiet)], *listed] if listed else []

        return self._panel(title, partial(self._reasons, row), largest, cells, lines)
