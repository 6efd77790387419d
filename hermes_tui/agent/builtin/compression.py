"""Replaces the older part of a context with a summary."""

import time
from collections.abc import Awaitable, Callable, Sequence

from hermes_tui.agent.builtin.context import estimate_tokens, start_of
from hermes_tui.agent.builtin.wire.errors import Overflow
from hermes_tui.model.decode import decode, summary_parts
from hermes_tui.model.payload import readable
from hermes_tui.model.records import Row
from hermes_tui.model.wrappers import summary_content
from hermes_tui.system.log import handled

_TAIL_SHARE = 0.2
_CHUNK_SHARE = 0.5
_SMALLEST_CHUNK = 200
_TOOL_TEXT = 1500
_QUOTED_REQUEST = 2000
_REQUEST_HEADING = "\n\n## The user's latest request, word for word\n"


def _size(row: Row) -> int:
    return estimate_tokens(f"{(row.api_content or row.content or '')[:400_000]}{row.tool_calls or ''}")


def split_for_compression(rows: Sequence[Row], window: int) -> tuple[Sequence[Row], Sequence[Row]]:
    """Give the rows to summarise and the rows to keep. A call is never parted from its result."""
    sizes = list(map(_size, rows))
    budget = min(window * _TAIL_SHARE, sum(sizes) / 3)
    starts: list[int] = []
    used = 0
    for position in range(len(rows) - 1, 0, -1):
        used += sizes[position]
        if used > budget and (starts or rows[-1].role != "user"):
            break
        if rows[position].role != "tool":
            starts.append(position)
    start = min((at for at in starts if rows[at].role == "user"), default=min(starts, default=len(rows)))
    if start == len(rows) == 1:
        return [], rows
    return rows[:start], rows[start:]


def shortened(text: str, limit: int = _TOOL_TEXT) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[…]\n{text[-limit // 2 :]}"


def _as_text(row: Row) -> str:
    if parts := summary_parts(row):
        return "EARLIER NOTES:\n" + "\n\n".join(parts)
    message = decode(row)
    if row.role == "tool":
        return f"TOOL RESULT: {shortened(readable(message.verbatim))}"
    calls = [f"\nCALLS {call.name}: {shortened(call.arguments)}" for call in message.calls]
    return f"{row.role.upper()}: {message.verbatim}{''.join(calls)}"


def text_of(rows: Sequence[Row]) -> str:
    return "\n\n".join(map(_as_text, rows))


async def summarise(text: str, window: int, ask: Callable[[str], Awaitable[str]]) -> str:
    """Have `ask` write notes on a text. One larger than the window is read in pieces, each with the notes so far."""
    remaining, notes = text, ""
    budget = int(window * _CHUNK_SHARE)
    while remaining:
        piece = start_of(remaining, max(budget, _SMALLEST_CHUNK))
        earlier = f"NOTES SO FAR:\n{start_of(notes, budget // 2)}\n\n" if notes else ""
        try:
            notes = await ask(f"{earlier}CONVERSATION:\n{piece}\n\nWrite the notes now.")
        except Overflow as error:
            handled(error)
            budget = min(budget, estimate_tokens(piece)) // 2
            if budget < _SMALLEST_CHUNK:
                raise
            continue
        remaining = remaining[len(piece) :]
    return notes


def _latest_request(rows: Sequence[Row]) -> str:
    for row in reversed(rows):
        if parts := summary_parts(row):  # A long run is compressed more than once.
            summary, carried = parts
            _notes, heading, quoted = summary.rpartition(_REQUEST_HEADING)
            return carried or (quoted if heading else "")
        if row.role == "user" and (message := decode(row)).is_prompt:
            return message.text
    return ""


def new_generation(notes: str, older: Sequence[Row], kept: Sequence[Row]) -> list[Row]:
    """Give the rows that follow a compression: the summary, then those that are kept."""
    if not any(row.role == "user" for row in kept) and (latest := _latest_request(older)):
        notes += _REQUEST_HEADING + shortened(latest, _QUOTED_REQUEST)
    # Copies keep their times, and one release of Hermes replays by time, so the summary is dated before them.
    moment = ((kept[0].timestamp if kept else None) or time.time()) - 0.001
    return [Row(0, "user", summary_content(notes), moment, is_summary=True), *kept]
