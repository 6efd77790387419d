"""Lines that several screens draw: rules, gauges, columns of figures and the facts of one session."""

import math
from collections.abc import Callable, Collection, Sequence

from rich.segment import Segment
from rich.style import Style

from hermes_tui.model.labels import USAGE_DROPPED_FIRST, usage_cells, usage_header
from hermes_tui.model.records import Session, latest
from hermes_tui.model.usage import Usage, total
from hermes_tui.text.cells import pad, width
from hermes_tui.text.figures import UNKNOWN, duration, local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.spans import Colours, Spans, clipped, span, spread, width_of

_BARS_FROM = 12
_LONG_LABEL = 20


def rule(left: Spans, cells: int, colours: Colours, right: Sequence[Segment] = ()) -> Spans:
    """Draw a horizontal line between two labels."""
    return clipped([*left, span("─" * (cells - width_of([*left, *right])), colours.faint), *right], cells)


def usage_row(
    label: Spans,
    usage: Usage | None,
    cells: int,
    style: Style | None = None,
    *,
    label_room: int = 34,
    bar: Callable[[int], Spans] | None = None,
    cost: str | None = None,
    without: Collection[int] = (),
) -> Spans:
    """Draw a row of tokens and cost, or with no usage their headings. `bar` is drawn where there is room for it."""
    widths = {at: max(6 if at < 6 else 10, width(title)) + 2 for at, title in enumerate(usage_header())}
    for column in sorted(USAGE_DROPPED_FIRST, key=lambda column: column not in without):
        if column in without or sum(widths.values()) > cells - label_room:
            del widths[column]
    texts = usage_header() if usage is None else usage_cells(usage)
    texts[-1] = cost or texts[-1]
    figures = [span(pad(texts[at], size, right=True), style) for at, size in widths.items()]
    spare = cells - sum(widths.values()) - label_room
    return spread(
        label, [*(bar(max(spare // 2, spare - _LONG_LABEL)) if bar and spare >= _BARS_FROM else []), *figures], cells
    )


def gauge(share: float, cells: int, style: Style, colours: Colours) -> Spans:
    return stacked_gauge([(share, style)], cells, colours)


def stacked_gauge(shares: Sequence[tuple[float, Style]], cells: int, colours: Colours) -> Spans:
    """Draw shares of a whole side by side. Anything above nothing shows."""
    spans, filled, upto = [], 0, 0.0
    for share, style in shares:
        upto += share
        end = min(cells, math.ceil(round(upto * cells, 9)))
        spans.append(span("━" * (end - filled), style))
        filled = end
    return [*spans, span("─" * (cells - filled), colours.faint)]


def session_facts(sessions: Sequence[Session], colours: Colours, cells: int) -> list[Spans]:
    """Draw the model, times, tokens and folder of one session, or of a chain taken together."""
    first, last, usage = sessions[0], sessions[-1], total(session.usage for session in sessions)
    facts = [
        (_("Model"), last.model),
        (_("Started"), local_time(first.started_at)),
        (_("Duration"), duration(first.started_at, latest(last.last_active, last.ended_at))),
        (_("End reason"), last.end_reason),
        (_("Tool calls"), f"{sum(session.tool_calls for session in sessions):,}"),
        *zip(usage_header(), [*(f"{count:,}" for count in usage.counts), usage.cost_label], strict=True),
        (_("Folder"), last.cwd),
    ]
    lines: list[Spans] = [[]]
    used = 0
    for name, value in facts:
        shown = one_line(value or UNKNOWN, 100)
        size = width(f"{name} {shown}   ")
        if used and used + size - 3 > cells:
            lines, used = [*lines, []], 0
        lines[-1] += [span(f"{'   ' if used else ''}{name} ", colours.quiet), span(shown)]
        used += size
    return lines
