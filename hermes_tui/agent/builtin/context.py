"""Builds the next request from the stored rows. The inspector, `--dry-run` and the real call all come through here."""

import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from hermes_tui.agent.builtin.tools.registry import ToolDefinition
from hermes_tui.agent.builtin.turns import ModelTurn, opening_with_user, repaired
from hermes_tui.agent.builtin.wire.client import WIRES
from hermes_tui.agent.builtin.wire.protocol import Body, ModelInput
from hermes_tui.agent.request import Policy
from hermes_tui.config.endpoints import Provider
from hermes_tui.model.records import Row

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
