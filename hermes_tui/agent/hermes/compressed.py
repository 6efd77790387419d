"""Saving what a compression left, where Hermes would lose it.

Asked to compress, the gateways of 0.13 to 0.17 start an empty child session and keep the shortened history in memory
only. The next resume would then have no context at all.
"""

import json

from hermes_tui.agent.hermes.gateway import Payload
from hermes_tui.api.append import Appender
from hermes_tui.api.archive import Archive
from hermes_tui.model.appending import Position
from hermes_tui.model.records import Row


def _row(message: Payload) -> Row:
    content, calls = message.get("content"), message.get("tool_calls")
    return Row(
        0,
        message["role"],
        content if content is None or isinstance(content, str) else "\0json:" + json.dumps(content),
        tool_calls=json.dumps(calls) if calls else None,
        tool_call_id=message.get("tool_call_id"),
        tool_name=message.get("tool_name") or message.get("name"),
        reasoning=message.get("reasoning"),
        reasoning_content=message.get("reasoning_content"),
        finish_reason=message.get("finish_reason"),
    )


def store_if_lost(archive: Archive, session_id: str, history: list[Payload]) -> None:
    """`history` is the shortened one from Hermes' answer. Hermes must have closed the session."""
    appender = Appender(archive)
    seen, chain = appender.highest_id(), archive.family(session_id).conversation.chain
    if not appender.live_rows(chain[-1]):
        rows = [_row(message) for message in history if message.get("role") in ("user", "assistant", "tool")]
        appender.append(Position(chain, 0, seen), rows)
