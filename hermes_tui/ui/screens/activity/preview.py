"""The details below the activity screen's rows."""

from collections.abc import Iterator
from itertools import islice

from hermes_tui.api.activity import LoadedCall
from hermes_tui.model.activity import outcome_label
from hermes_tui.text.cells import clip_start
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import Spans, span, width_of
from hermes_tui.ui.transcript.diffs import change_lines
from hermes_tui.ui.transcript.results import use_lines

_MOST_LINES = 300


def _rule(call: LoadedCall, colours: Colours, cells: int) -> Spans:
    entry = call.entry
    name = clip_start(one_line(entry.target if entry.kind in ("read", "write") else entry.tool), max(0, cells - 24))
    outcome = span(f"{outcome_label(entry)} ", colours.error if entry.failed else colours.quiet)
    left = [span("─ ", colours.faint), span(f"{name} ", colours.strong), outcome]
    return [*left, span("─" * max(0, cells - width_of(left)), colours.faint)]


def _body(call: LoadedCall, colours: Colours, cells: int) -> Iterator[Spans]:
    """Of a patch of several files, only the chosen one."""
    change = None if call.entry.failed else call.change
    return change_lines(change, cells, colours) if change else use_lines(call.use, cells, colours)


def preview_of(call: LoadedCall, colours: Colours, cells: int) -> list[Spans]:
    lines = list(islice(_body(call, colours, cells), _MOST_LINES + 1))
    rest = [[span(_("The rest is in the conversation."), colours.quiet)]] * (len(lines) > _MOST_LINES)
    return [_rule(call, colours, cells), *lines[:_MOST_LINES], *rest]
