"""The lines above the transcript that say what the conversation is."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.model.records import Conversation
from hermes_tui.system.folders import shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.cells import clip_start, width
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.periods import period
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import Spans, clipped, span, spread, width_of
from hermes_tui.ui.workers import in_thread

if TYPE_CHECKING:
    from hermes_tui.api.activity import ActivityTotals

_SHORTEST_FOLDER = 8
# The counts wait until the transcript is painted, and in a growing conversation until it has paused.
_COUNT_SECONDS, _RECOUNT_SECONDS = 0.08, 0.5


class Header:
    def __init__(self, conversation: Conversation, calls: int, totals: "ActivityTotals | None" = None) -> None:
        """`totals` take time to count, and come later. The number of lines does not depend on them."""
        self.conversation = conversation
        self.calls = calls
        self.totals = totals
        self.height = 2 if calls or conversation.cwd else 1
        self._drawn: tuple[object, list[Spans]] = None, []

    async def count(self, key: ConversationKey, then: Callable[[], object]) -> None:
        """Count the conversation's changed files and commands."""
        await asyncio.sleep(_RECOUNT_SECONDS if self.totals else _COUNT_SECONDS)

        def count(check_cancelled: CancelCheck) -> "ActivityTotals":
            from hermes_tui.api.activity import totals  # Off the start-up path.

            return totals(key.archive, key.id, check_cancelled=check_cancelled)

        with suppress_and_log(UserError):
            self.totals = await in_thread(count)
            then()

    def lines(self, cells: int, colours: Colours) -> list[Spans]:
        if self._drawn[0] != (key := (cells, colours, self.totals)):
            self._drawn = key, [self._identity(cells, colours), self._work(cells, colours)]
        return self._drawn[1]

    def _joined(self, parts: list[Spans], colours: Colours) -> Spans:
        return [each for part in parts if width_of(part) for each in (span(" · ", colours.quiet), *part)][1:]

    def _identity(self, cells: int, colours: Colours) -> Spans:
        conversation, usage = self.conversation, self.conversation.usage_total
        when = [span(period(conversation.started_at, conversation.last_active), colours.quiet)]
        cost = [span(usage.cost_label, colours.strong if usage.cost else colours.quiet)]
        right = self._joined([when, cost if usage.tokens or usage.cost else []], colours)
        source = [span(one_line(conversation.surface, 40), colours.source(conversation.surface) + colours.strong)]
        model = one_line(conversation.model or "", 100)
        if width_of([*source, *right]) + width(model) + 5 > cells:
            model = model.rpartition("/")[2]
        left = self._joined([source, [span(model)]], colours)
        return spread(left, right, cells) if width_of(right) + width_of(source) < cells else clipped(left, cells)

    def _counts(self, colours: Colours) -> Spans:
        totals = self.totals
        if not (totals and (totals.files_changed or totals.commands)):
            return [span(ngettext("{n} tool call", "{n} tool calls", self.calls), colours.quiet)] if self.calls else []
        files = [span(ngettext("{n} file changed", "{n} files changed", totals.files_changed))]
        commands = [span(ngettext("{n} command", "{n} commands", totals.commands))]
        if totals.failed_commands:
            commands += [span(", "), span(_("{n} failed").format(n=f"{totals.failed_commands:,}"), colours.error)]
        return self._joined([files if totals.files_changed else [], commands if totals.commands else []], colours)

    def _work(self, cells: int, colours: Colours) -> Spans:
        counts, folder = self._counts(colours), self.conversation.cwd
        room = cells - width_of(counts) - 2
        if not folder or room < _SHORTEST_FOLDER:
            return clipped(counts, cells)
        return spread([span(clip_start(one_line(shown_path(folder)), room), colours.quiet)], counts, cells)
