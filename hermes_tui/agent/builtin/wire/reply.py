"""One model call's answer, gathered as it streams."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from io import StringIO
from typing import Any, Literal

from hermes_tui.agent.events import Event, ReasoningDelta, TextDelta
from hermes_tui.model.records import Row
from hermes_tui.model.usage import Usage, total

Ending = Literal["done", "cut", "full", "refused", "broken"]
"""`cut` is the output limit, and `full` the window."""
_ENDINGS: dict[Ending, str] = {
    "cut": "length max_tokens max_output_tokens",
    "full": "model_context_window_exceeded model_length",
    "refused": "content_filter refusal sensitive safety recitation prohibited_content",
    "broken": "error network_error insufficient_system_resource abort pause_turn malformed_function_call "
    "schema_enforcement_failed",
    "done": "stop end_turn stop_sequence tool_use tool_calls",
}


def number(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def word(value: object) -> str:
    """Read an id or a name as text. Some servers count their calls in numbers."""
    return str(value) if isinstance(value, str | int) and not isinstance(value, bool) else ""


def extend(fields: dict[str, Any], name: str, piece: str) -> None:
    """Add to a text that arrives in pieces. Joining them each time would take quadratic time."""
    if not isinstance(text := fields.get(name), StringIO):
        fields[name] = StringIO()
        fields[name].write(text or "")
    fields[name].write(piece)


def _cell(items: list[dict[str, Any]]) -> str | None:
    return json.dumps(items, default=StringIO.getvalue) if items else None


class StreamedCall:
    def __init__(self, call_id: object = "", name: object = "", arguments: object = "") -> None:
        self.id, self.name = word(call_id), word(name)
        self.extra_content: object = None
        self._arguments = StringIO()
        self.add_arguments(arguments)

    def add_arguments(self, piece: object) -> None:
        if piece:
            self._arguments.write(piece if isinstance(piece, str) else json.dumps(piece))

    def stored(self) -> dict[str, object]:
        """Give the call in Chat Completions' form, which is how Hermes stores it."""
        function = {"name": self.name, "arguments": self._arguments.getvalue() or "{}"}
        call = {"id": self.id, "type": "function", "function": function}
        return {**call, **({"extra_content": self.extra_content} if self.extra_content else {})}


@dataclass
class ModelReply:
    emit: Callable[[Event], None] = lambda event: None
    reasoning_details: list[dict[str, Any]] = field(default_factory=list)
    """As the provider wrote them, since they go back to it. So do Responses' two kinds of item."""
    reasoning_items: list[dict[str, Any]] = field(default_factory=list)
    message_items: list[dict[str, Any]] = field(default_factory=list)
    calls: list[StreamedCall] = field(default_factory=list)
    block_order: list[str] = field(default_factory=list)
    """The types of a Messages reply's blocks. Hermes' layout has no place for the order of thinking among calls."""
    usage: Usage = field(default_factory=lambda: Usage(api_calls=1))
    """Of the latest attempt. It has a cost only if the provider states what it charged."""
    has_begun: bool = False
    """The provider has accepted the request."""
    ending: Ending | None = None
    stop_reason: str = ""
    """The provider's word for the ending."""
    _text: StringIO = field(default_factory=StringIO)
    _reasoning: StringIO = field(default_factory=StringIO)
    _earlier_usage: list[Usage] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def reasoning(self) -> str:
        return self._reasoning.getvalue()

    @property
    def has_content(self) -> bool:
        return bool(self._text.tell() or self._reasoning.tell() or self.calls)

    @property
    def spent(self) -> Usage:
        """The usage of all attempts, also of those that came to nothing."""
        latest = [self.usage] if self.usage.tokens or not self._earlier_usage else []
        return total([*self._earlier_usage, *latest])

    def add_text(self, text: str | None) -> None:
        if text:
            self._text.write(text)
            self.emit(TextDelta(text))

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self._reasoning.write(text)
            self.emit(ReasoningDelta(text))

    def end(self, reason: object, otherwise: Ending = "done") -> None:
        """Note why the reply ended. Servers have many words for a plain stop, and a failure stands whatever follows."""
        if self.ending not in (None, "done"):
            return
        if isinstance(reason, str):
            last_word = reason.rpartition(" ")[2].lower()  # Gemini: `function_call_filter: MALFORMED_FUNCTION_CALL`
            first_word = reason.partition(":")[0].lower()
            found = (ending for ending, words in _ENDINGS.items() if {first_word, last_word} & set(words.split()))
            self.ending, self.stop_reason = next(found, otherwise), reason
        else:
            self.ending, self.stop_reason = "broken", json.dumps(reason, default=str)

    def start_over(self) -> None:
        """Forget the blocks that an attempt opened before it failed with no content."""
        self._earlier_usage += [self.usage] if self.usage.tokens else []
        self.reasoning_details, self.reasoning_items, self.message_items, self.block_order = [], [], [], []
        self.usage, self.has_begun, self.ending, self.stop_reason = Usage(api_calls=1), False, None, ""

    def row(self) -> Row:
        seen: set[str] = set()
        for call in self.calls:
            call.id = call.id if call.id and call.id not in seen else f"call_{secrets.token_hex(8)}"
            seen.add(call.id)
        return Row(
            0,
            "assistant",
            self.text,
            tool_calls=_cell([call.stored() for call in self.calls]),
            reasoning=self.reasoning or None,
            reasoning_content=self.reasoning or None,
            reasoning_details=_cell(self.reasoning_details),
            codex_reasoning_items=_cell(self.reasoning_items),
            codex_message_items=_cell(self.message_items),
            finish_reason="tool_calls" if self.calls else "stop",
        )

    def partial_row(self, finish_reason: str) -> Row | None:
        """Give the row for a reply that did not finish. Its calls are left out, since any may be half written."""
        if not (self.text.strip() or self.reasoning.strip()):
            return None
        return Row(0, "assistant", self.text, reasoning=self.reasoning or None, finish_reason=finish_reason)
