"""One model call's answer, gathered as it streams."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hermes_tui.agent.events import Event, ReasoningDelta, TextDelta
from hermes_tui.errors import UserError
from hermes_tui.history.records import Row
from hermes_tui.history.usage import Usage
from hermes_tui.text.i18n import _


class ProviderError(UserError):
    """The call failed; the message names the cause."""


class Overflow(ProviderError):
    """The request does not fit the model's window."""

    def __init__(self, reason: str, window: int | None = None) -> None:
        super().__init__(_("The conversation no longer fits the model's window: {reason}").format(reason=reason))
        self.window = window
        """The window's size, if the provider stated it."""


class StaleThinking(ProviderError):
    """The provider rejected replayed thinking blocks."""


def number(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


@dataclass
class StreamedCall:
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra_content: object = None

    def stored(self) -> dict[str, object]:
        """In Chat Completions' form, which is how Hermes stores it."""
        call = {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}
        return {**call, **({"extra_content": self.extra_content} if self.extra_content else {})}


@dataclass
class ModelReply:
    emit: Callable[[Event], None] = lambda event: None
    text: str = ""
    reasoning: str = ""
    reasoning_details: list[dict[str, Any]] = field(default_factory=list)
    """As the provider wrote them, since they go back to it."""
    calls: list[StreamedCall] = field(default_factory=list)
    block_order: list[str] = field(default_factory=list)
    """The types of a Messages reply's blocks. Hermes' layout has no place for the order of thinking among calls."""
    finish_reason: str | None = None
    usage: Usage = field(default_factory=lambda: Usage(api_calls=1))
    has_begun: bool = False
    """The provider has accepted the request."""
    is_finished: bool = False

    @property
    def has_content(self) -> bool:
        return bool(self.text or self.reasoning or self.calls)

    def add_text(self, text: str | None) -> None:
        if text:
            self.text += text
            self.emit(TextDelta(text))

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self.reasoning += text
            self.emit(ReasoningDelta(text))

    def start_over(self) -> None:
        """Forget the blocks that an attempt opened before it failed with no content."""
        self.reasoning_details, self.block_order, self.finish_reason = [], [], None
        self.has_begun = self.is_finished = False

    def row(self) -> Row:
        seen: set[str] = set()
        for call in self.calls:
            call.id = call.id if call.id and call.id not in seen else f"call_{secrets.token_hex(8)}"
            seen.add(call.id)
        return Row(
            0,
            "assistant",
            self.text,
            tool_calls=json.dumps([call.stored() for call in self.calls]) if self.calls else None,
            reasoning=self.reasoning or None,
            reasoning_content=self.reasoning or None,
            reasoning_details=json.dumps(self.reasoning_details) if self.reasoning_details else None,
            finish_reason="tool_calls" if self.calls else self.finish_reason or "stop",
        )

    def partial_row(self, finish_reason: str) -> Row | None:
        """What is worth keeping of a reply that did not finish. Half a tool call is not."""
        if not (self.text.strip() or self.reasoning.strip()):
            return None
        return Row(0, "assistant", self.text, reasoning=self.reasoning or None, finish_reason=finish_reason)
