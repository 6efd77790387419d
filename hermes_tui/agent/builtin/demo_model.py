"""The demo's model. It follows a script in this process, so that a run can be tried with no key and no network."""

import asyncio
import json
import re
from secrets import token_hex
from typing import Any

from hermes_tui.agent.builtin.wire.client import Client
from hermes_tui.agent.builtin.wire.protocol import Body, ModelReply, StreamedCall
from hermes_tui.agent.providers import SCRIPTED
from hermes_tui.model.content import content_parts, text_of_part
from hermes_tui.model.payload import outcome_of
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import one_line

WORD_SECONDS = 0.02
_CALL_PREFIX = "scripted_"
_NOTE = "notes.md"
_PIECE = re.compile(r"[!-~]+\s*|.", re.DOTALL)
ChatMessages = list[dict[str, Any]]


def _last_success(messages: ChatMessages) -> str:
    """Name the tool of the script's latest call, unless that was denied or failed."""
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    for call in (call for call in reversed(calls) if call["id"].startswith(_CALL_PREFIX)):
        results = (str(each["content"]) for each in messages if each.get("tool_call_id") == call["id"])
        return "" if any(outcome_of(result).failed for result in results) else str(call["function"]["name"])
    return ""


def _after_result(messages: ChatMessages) -> str:
    return {
        "write_file": _("The file is written, and this turn is stored. Send another message to try a command."),
        "terminal": _("That is the whole script. On your own history, your own model answers here."),
        "": _("The call was denied or failed, so I stop here. Send another message to try again."),
    }[_last_success(messages)]


def _next_step(messages: ChatMessages) -> tuple[str, str, dict[str, str]]:
    if _last_success(messages) == "write_file":
        command = f"cat {_NOTE}"
        return _("Next in the script is a command. It runs only if you allow it."), "terminal", {"command": command}
    typed = one_line(" ".join(map(text_of_part, content_parts(messages[-1]["content"]))), 200)
    text = _("To show a tool call, I will note your message in the demo's own folder.")
    return text, "write_file", {"path": _NOTE, "content": f"{typed}\n"}


class ScriptedClient(Client):
    """Answers from the script. Its calls go through the real tools and approvals, in a folder of the demo's own."""

    def __init__(self) -> None:
        pass

    async def stream(self, body: Body, reply: ModelReply) -> None:
        messages, calls = body["messages"], []
        text = _("I am a **scripted model**: I need no key, and I do not understand what you write.")
        if messages[-1]["role"] == "tool":
            text = _after_result(messages)
        elif body.get("tools"):
            intention, tool, arguments = _next_step(messages)
            text = sentences(text, intention) if tool == "write_file" else intention
            calls = [StreamedCall(f"{_CALL_PREFIX}{token_hex(8)}", tool, arguments)]
        reply.has_begun = True
        for piece in _PIECE.findall(text):
            await asyncio.sleep(WORD_SECONDS)
            reply.add_text(piece)
        reply.calls = calls
        reply.end("stop")

    async def models(self) -> list[str]:
        return [SCRIPTED.model]

    async def close(self) -> None:
        pass


_QUOTED = 3


class QuotingClient(ScriptedClient):
    """The demo's model. It needs no key, and quotes what recall found."""

    async def stream(self, body: Body, reply: ModelReply) -> None:
        conversations = str(body["messages"][-1]["content"]).split("\nConversation ")[1:]
        fitting = (each for each in conversations if not each.partition("\n")[0].endswith("a weak match)"))
        lines = []
        for each in fitting:
            for number, day, text in re.findall(r'(?m)^(\[\d+\]) (\S+) \S+ assistant: (".*")$', each)[-1:]:
                lines.append(f"- {day}: {one_line(json.loads(text), 240)} {number}")
        opening = _("I am a scripted model, so I can only quote what the closest conversations say:")
        reply.has_begun = True
        reply.add_text("\n".join([opening, "", *lines[:_QUOTED]]) if lines else _("Nothing in the archive fits."))
        reply.end("stop")
