"""Turns stored rows into turns that a strict provider accepts. The stored rows stay as they are."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from hermes_tui.agent.prompts import TRY_AGAIN
from hermes_tui.model.content import content_parts, image_url, loaded_content, replay, text_of_part
from hermes_tui.model.decode import decode, text_and_images, tool_calls
from hermes_tui.model.payload import parse_json
from hermes_tui.model.records import Row, ToolCall
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import N_

UNKNOWN_RESULT = "[No result was recorded for this call. Whether it ran, and what it did, is unknown.]"
_OPENING = "[The conversation continues.]"
_CARRY_ON = "[Your reply was cut off. Continue it.]"
_IMAGE_LEFT_OUT = "[An image was here. You cannot see it, because this model reads only text.]"
_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


@dataclass
class PairedCall:
    call: ToolCall
    stored_id: str
    result: str = ""


@dataclass
class ModelTurn:
    """A user or assistant message. An assistant's calls carry their results, so nothing can separate them."""

    role: str
    text: str
    row: Row | None = None
    images: list[str] = field(default_factory=list)
    calls: list[PairedCall] = field(default_factory=list)


def _content(row: Row) -> tuple[str, list[str]]:
    parts = content_parts(loaded_content(row))
    text = "\n".join(filter(None, (text_of_part(part) for part in parts if image_url(part) is None)))
    if row.api_content and row.role in ("user", "assistant"):
        text = row.api_content
    elif not text and row.codex_message_items and row.role == "assistant":
        text = decode(row).text
    return text.strip(), [url for part in parts if (url := image_url(part)) and url.startswith(("data:", "http"))]


class _Repairer:
    def __init__(self, *, sends_images: bool) -> None:
        self._sends_images = sends_images
        self.turns: list[ModelTurn] = []
        self.repairs: Counter[str] = Counter()
        self._used_ids: set[str] = set()
        self._unanswered: list[PairedCall] = []
        self._latest: list[PairedCall] = []

    def _call(self, stored: ToolCall) -> PairedCall:
        call_id, arguments = stored.id, stored.arguments.strip() or "{}"
        if call_id in self._used_ids or not _VALID_ID.fullmatch(call_id):
            call_id = f"call_repaired_{len(self._used_ids)}"
            self.repairs[N_("a missing, repeated or invalid call id was replaced")] += 1
        self._used_ids.add(call_id)
        if not _is_object(arguments):
            decoded = parse_json(arguments)
            arguments = json.dumps(decoded if isinstance(decoded, dict) else {"unreadable_arguments": arguments})
            self.repairs[N_("malformed arguments were wrapped")] += 1
        name = re.sub(r"[^A-Za-z0-9_-]", "_", stored.name)[:64] or "unknown_tool"
        return PairedCall(stored._replace(id=call_id, name=name, arguments=arguments), stored.id)

    def add_result(self, row: Row) -> None:
        waiting = [call for call in self._latest if not call.result]
        by_id = (
            call
            for call in (*waiting, *reversed(self._unanswered))
            if row.tool_call_id and call.stored_id == row.tool_call_id
        )
        by_order = (call for call in waiting if not (call.stored_id and row.tool_call_id))
        owner = next(by_id, None) or next(by_order, None)
        text = text_and_images(row.content)[0].strip() or "[empty]"
        if owner is not None:
            owner.result = text
            self._unanswered = [call for call in self._unanswered if call is not owner]
        elif answered := next((call for call in self._latest if call.stored_id == (row.tool_call_id or "")), None):
            answered.result = f"{answered.result}\n\n{text}"
            self.repairs[N_("a second result for one call was joined to the first")] += 1
        else:
            self.repairs[N_("a result without a call was left out")] += 1

    def add_message(self, row: Row) -> None:
        role = "assistant" if row.role == "assistant" else "user"
        text, images = _content(row)
        calls = [self._call(call) for call in tool_calls(row.tool_calls)] if role == "assistant" else []
        images = images if role == "user" else []
        if images and not self._sends_images:
            self.repairs[N_("a picture was left out, because the model reads only text")] += len(images)
            text, images = "\n".join(filter(None, (text, *[_IMAGE_LEFT_OUT] * len(images)))), []
        if not (text or images or calls):
            self.repairs[N_("a blank message was left out")] += 1
            return
        self._unanswered += calls
        self._latest = calls or self._latest
        last = self.turns[-1] if self.turns else None
        if last is None or last.role != role or last.calls:
            self.turns.append(ModelTurn(role, text, row, images, calls))
            return
        last.text = ("\n\n" if role == "user" else "\n").join(filter(None, (last.text, text)))
        last.images, last.calls, last.row = last.images + images, calls, row
        self.repairs[N_("two messages in a row from one side were joined")] += 1

    def finish(self) -> None:
        for call in self._unanswered:
            call.result = UNKNOWN_RESULT
            self.repairs[N_("a call without a result was marked as unknown")] += 1
        if self.turns and self.turns[-1].role == "assistant" and not self.turns[-1].calls:
            row = self.turns[-1].row
            failed = row and (row.display_kind == "failed_turn" or row.finish_reason == "content_filter")
            self.turns.append(ModelTurn("user", TRY_AGAIN if failed else _CARRY_ON))


def _is_object(arguments: str) -> bool:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    with suppress_and_log(ValueError, RecursionError):
        return isinstance(json.loads(arguments, parse_constant=refuse), dict)
    return False


def opening_with_user(turns: Sequence[ModelTurn]) -> list[ModelTurn]:
    return [ModelTurn("user", _OPENING), *turns] if turns and turns[0].role != "user" else list(turns)


def repaired(live_rows: Sequence[Row], *, sends_images: bool = True) -> tuple[list[ModelTurn], Counter[str]]:
    """Give the turns to send, and how often each kind of repair was needed."""
    repairer = _Repairer(sends_images=sends_images)
    for row in replay(live_rows):
        if row.role == "tool":
            repairer.add_result(row)
        else:
            repairer.add_message(row)
    repairer.finish()
    return opening_with_user(repairer.turns), repairer.repairs
