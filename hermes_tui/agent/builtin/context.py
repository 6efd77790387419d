"""Builds the next request from the stored rows. Older turns that do not fit are left out, or replaced by a summary."""

import json
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from hermes_tui.agent.builtin.tools.registry import ToolDefinition
from hermes_tui.agent.builtin.turns import ModelTurn, opening_with_user, repaired
from hermes_tui.agent.builtin.wire.client import WIRES
from hermes_tui.agent.builtin.wire.errors import Overflow
from hermes_tui.agent.builtin.wire.protocol import Body, ModelInput
from hermes_tui.agent.request import Policy
from hermes_tui.config.endpoints import Provider
from hermes_tui.model.decode import decode, summary_parts
from hermes_tui.model.payload import readable
from hermes_tui.model.records import Row
from hermes_tui.model.wrappers import summary_content
from hermes_tui.system.log import handled

ASSUMED_WINDOW = 128_000
_NEAR_LIMIT = 0.8
_IMAGE_TOKENS = 1000
_MESSAGE_TOKENS = 4
# The window's start moves in big steps, so that most requests still extend the one before.
_WINDOW_STEP = 0.3
_WORTH_COMPRESSING = 0.1


def estimate_tokens(text: str) -> int:
    """Count a token for four ASCII characters, and one for any other character."""
    plain = len(text) if text.isascii() else len(text.encode("ascii", errors="ignore"))
    return (plain + 3) // 4 + len(text) - plain


def start_of(text: str, tokens: int) -> str:
    """Give as much of a text's start as fits in so many tokens."""
    kept = text[: tokens * 4]
    while (size := estimate_tokens(kept)) > tokens:
        kept = kept[: len(kept) * tokens // size]
    return kept


def turn_tokens(turn: ModelTurn) -> int:
    calls = sum(
        estimate_tokens(f"{each.call.name}{each.call.arguments}{each.result}") + 2 * _MESSAGE_TOKENS
        for each in turn.calls
    )
    return _MESSAGE_TOKENS + estimate_tokens(turn.text) + _IMAGE_TOKENS * len(turn.images) + calls


@dataclass(frozen=True)
class Prepared:
    """A request's body, with its estimated size."""

    body: Body
    system_tokens: int
    tool_tokens: int
    turn_tokens: list[int]
    repairs: Counter[str]
    turns_left_out: int

    @property
    def tokens(self) -> int:
        return self.system_tokens + self.tool_tokens + sum(self.turn_tokens)


@dataclass
class Context:
    """All that goes into a request besides the rows."""

    provider: Provider
    system: str
    tools: Sequence[ToolDefinition]
    policy: Policy
    window: int
    reasoning_after: float = float("inf")
    """Signed reasoning goes back only for rows after this id: those that saw this same prefix."""
    block_order: dict[int, Sequence[str]] = field(default_factory=dict)

    @property
    def limit(self) -> int:
        return int(self.window * _NEAR_LIMIT)

    def wants_compression(self, prepared: Prepared, underestimate: float = 1.0) -> bool:
        near_limit = prepared.tokens * underestimate > self.limit
        worthwhile = sum(prepared.turn_tokens[:-1]) > self.window * _WORTH_COMPRESSING
        return self.policy == "compress" and near_limit and worthwhile

    def prepare(self, rows: Sequence[Row]) -> Prepared:
        turns, repairs = repaired(rows, sends_images=self.provider.takes_images is not False)
        system, tools = estimate_tokens(self.system), estimate_tokens(json.dumps(self.tools)) if self.tools else 0
        sizes, budget = list(map(turn_tokens, turns)), self.limit - system - tools
        start = self._window_start(sizes, budget) if self.policy == "window" else 0
        kept = turns[start:]
        if start and kept[0].role != "user":
            # The request that these tool calls serve must not slide out.
            kept = [next(turn for turn in reversed(turns[:start]) if turn.role == "user"), *kept]
        kept = opening_with_user(kept)
        reasoning_after = max(self.reasoning_after, self._last_slide(turns, sizes, budget, start))
        given = ModelInput(self.system, kept, self.tools, reasoning_after, self.block_order)
        body = WIRES[self.provider.protocol].body(self.provider, given)
        return Prepared(body, system, tools, list(map(turn_tokens, kept)) if start else sizes, repairs, start)

    def _last_slide(self, turns: Sequence[ModelTurn], sizes: Sequence[int], budget: int, start: int) -> int:
        """Find the last row that was written before the window began at `start`, and so saw another prefix."""
        if not start:
            return 0
        # The start only ever moves forward as turns are added.
        first_with_start = bisect_left(range(len(turns)), start, key=lambda at: self._window_start(sizes[:at], budget))
        return max((turn.row.id for turn in turns[:first_with_start] if turn.row), default=0)

    @staticmethod
    def _window_start(sizes: Sequence[int], budget: int) -> int:
        excess, step = sum(sizes) - budget, max(1, int(budget * _WINDOW_STEP))
        to_drop, start = -(-excess // step) * step, 0
        while to_drop > 0 and start < len(sizes) - 1:
            to_drop -= sizes[start]
            start += 1
        return start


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
