"""The two lines above the transcript: the conversation's source, model, dates and cost, and what the agent did."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.segment import Segment
from rich.style import Style

from hermes_tui.model.records import Conversation
from hermes_tui.system.folders import shown_path
from hermes_tui.text.cells import clip_start, width
from hermes_tui.text.figures import period
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.panes.reader.view import GUTTER, text_width
from hermes_tui.ui.spans import Spans, clipped, span, spread, width_of
from hermes_tui.ui.widgets.canvas import Canvas
from hermes_tui.ui.workers import background, in_thread

if TYPE_CHECKING:
    from hermes_tui.api.activity import ActivityTotals
    from hermes_tui.ui.transcript.layout import TranscriptLayout

_SHORTEST_FOLDER = 8
# The counts wait until the transcript is painted, and in a growing conversation until it has paused.
_COUNT_SECONDS, _RECOUNT_SECONDS = 0.08, 0.5
# In a low pane the header loses its rule, and then gives all its lines to the transcript.
_RULE_FROM, _SHOWN_FROM = 16, 12


class ConversationHeader(Canvas, can_focus=False, inherit_bindings=False):
    """Its height does not depend on the conversation, so opening another one never lays out the screen again."""

    def __init__(self) -> None:
        super().__init__()
        self.fit(_RULE_FROM)
        self._layout_shown: TranscriptLayout | None = None
        self._totals: ActivityTotals | None = None

    def fit(self, pane_height: int) -> None:
        self.display, self.styles.height = pane_height >= _SHOWN_FROM, 2 + (pane_height >= _RULE_FROM)

    def show(self, layout: "TranscriptLayout | None") -> None:
        before, self._layout_shown = self._layout_shown, layout
        if not (before and layout and before.key == layout.key):
            self._totals = None
        # Nothing is counted until the index knows the conversation, so zeros are asked for again.
        if layout is not before or not any(self._totals or ()):
            self._count(layout)
        self.refresh()

    @background(quiet=True)
    async def _count(self, layout: "TranscriptLayout | None") -> None:
        """Count the conversation's changed files and commands."""
        if layout and layout.result_count:
            await asyncio.sleep(_RECOUNT_SECONDS if self._totals else _COUNT_SECONDS)
            from hermes_tui.api.activity import totals  # Off the start-up path.

            self._totals = await in_thread(lambda check: totals(*layout.key, check_cancelled=check))
            self.refresh()

    def line(self, y: int, cells: int) -> tuple[Sequence[Segment], Style]:
        colours, layout = self.app.colours, self._layout_shown
        if not (layout and layout.family):
            return [], colours.plain
        if y == 2:
            return [span("─" * cells, colours.faint)], colours.plain
        conversation, room = layout.family.conversation, text_width(self.size.width)
        spans = self._work(conversation, layout.result_count, room) if y else self._identity(conversation, room)
        return [span(" " * GUTTER), *spans], colours.plain + (None if self.size.height > 2 else colours.idle_cursor)

    def _joined(self, *parts: Spans) -> Spans:
        dot = span(" · ", self.app.colours.quiet)
        return [each for part in parts if width_of(part) for each in (dot, *part)][1:]

    def _identity(self, conversation: Conversation, cells: int) -> Spans:
        colours, usage = self.app.colours, conversation.usage_total
        when = [span(period(conversation.started_at, conversation.last_active), colours.quiet)]
        cost = [span(usage.cost_label, colours.strong if usage.cost else colours.quiet)]
        right = self._joined(when, cost if usage.tokens or usage.cost else [])
        source = [span(one_line(conversation.surface, 40), colours.source(conversation.surface) + colours.strong)]
        model = one_line(conversation.model or "", 100)
        if width_of([*source, *right]) + width(model) + 5 > cells:
            model = model.rpartition("/")[2]
        left = self._joined(source, [span(model)])
        return spread(left, right, cells) if width_of(right) + width_of(source) < cells else clipped(left, cells)

    def _counts(self, calls: int) -> Spans:
        colours, totals = self.app.colours, self._totals
        if not (totals and (totals.files_changed or totals.commands)):
            words = ngettext("{n} tool call", "{n} tool calls", calls) if calls else _("no tool calls")
            return [span(words, colours.quiet)]
        files = [span(ngettext("{n} file changed", "{n} files changed", totals.files_changed))]
        commands = [span(ngettext("{n} command", "{n} commands", totals.commands))]
        if totals.failed_commands:
            commands += [
                span(" · ", colours.quiet),
                span(_("{n} failed").format(n=f"{totals.failed_commands:,}"), colours.error),
            ]
        return self._joined(files if totals.files_changed else [], commands if totals.commands else [])

    def _work(self, conversation: Conversation, calls: int, cells: int) -> Spans:
        counts, folder = self._counts(calls), conversation.cwd
        room = cells - width_of(counts) - 2
        if not folder or room < _SHORTEST_FOLDER:
            return clipped(counts, cells)
        return spread([span(clip_start(one_line(shown_path(folder)), room), self.app.colours.quiet)], counts, cells)
