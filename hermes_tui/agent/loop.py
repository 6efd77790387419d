"""The agent loop: request, tool calls, repeat. It knows neither how tools work nor how rows are stored."""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Protocol

from hermes_tui.agent.events import Event, RunEnded, ToolFinished, ToolStarted
from hermes_tui.agent.prompts import INTERRUPTED, NOT_RUN
from hermes_tui.agent.providers.reply import ProviderError, Reply
from hermes_tui.history.decode import tool_calls
from hermes_tui.history.payload import gist
from hermes_tui.history.records import Row, ToolCall
from hermes_tui.text.i18n import _


class Model(Protocol):
    async def answer(self, reply: Reply) -> None:
        """Fill `reply` with the answer to everything recorded so far."""


class Tools(Protocol):
    async def run(self, call: ToolCall) -> str: ...


class Record(Protocol):
    async def add(self, rows: Sequence[Row], reply: Reply | None = None) -> None:
        """Store rows, and the usage of the reply that they came from. If this raises, the run stops."""


def result_row(call: ToolCall, content: str) -> Row:
    return Row(0, "tool", content, tool_call_id=call.id or None, tool_name=call.name)


def error_row(call: ToolCall, error: str) -> Row:
    return result_row(call, json.dumps({"error": error}))


class Loop:
    def __init__(self, model: Model, tools: Tools, record: Record, emit: Callable[[Event], None]) -> None:
        self._model = model
        self._tools = tools
        self._record = record
        self._emit = emit

    async def run(self, max_steps: int) -> RunEnded:
        for _step in range(max_steps):
            reply = await self._ask_model()
            if not (reply.text.strip() or reply.calls):
                thought = reply.partial_row("incomplete")
                await self._record.add([thought] if thought else [], reply)
                return RunEnded("failed", _("The model gave an empty reply."))
            row = reply.row()
            await self._record.add([row], reply)
            if not reply.calls:
                cut_off = _("The reply reached the model's output limit.") if reply.finish_reason == "length" else ""
                return RunEnded("delivered", cut_off, reply.text)
            await self.run_calls(tool_calls(row.tool_calls))
        return RunEnded("limit", _("The run reached its limit of {steps} steps.").format(steps=max_steps))

    async def _ask_model(self) -> Reply:
        reply = Reply()
        try:
            await self._model.answer(reply)
        except (asyncio.CancelledError, ProviderError) as error:
            partial = reply.partial_row("error" if isinstance(error, ProviderError) else "incomplete")
            if partial or reply.usage.tokens:
                await self._record.add([partial] if partial else [], reply)
            raise
        return reply

    async def run_calls(self, calls: Sequence[ToolCall]) -> None:
        """The calls are stored already; each result is stored before the next call starts."""
        for position, call in enumerate(calls):
            self._emit(ToolStarted(call.name, gist(call.arguments)))
            try:
                result = await self._tools.run(call)
            except asyncio.CancelledError:
                await self._record.add(
                    [error_row(call, INTERRUPTED), *(error_row(rest, NOT_RUN) for rest in calls[position + 1 :])]
                )
                raise
            await self._record.add([result_row(call, result)])
            self._emit(ToolFinished(call.name))
