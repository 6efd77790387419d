"""The agent loop: request, tool calls, repeat. It knows neither how tools work nor how rows are stored."""

import asyncio
import json
import secrets
from collections.abc import Callable, Sequence

from hermes_tui.agent import prompts
from hermes_tui.agent.builtin.model import ManagedModel
from hermes_tui.agent.builtin.tools.registry import Registry
from hermes_tui.agent.builtin.wire.errors import ProviderError
from hermes_tui.agent.builtin.wire.reply import ModelReply, StreamedCall
from hermes_tui.agent.events import Event, RunEnded, ToolFinished, ToolStarted
from hermes_tui.model.decode import tool_calls
from hermes_tui.model.payload import gist
from hermes_tui.model.records import Row, ToolCall
from hermes_tui.model.wrappers import unwrap_reply
from hermes_tui.text.i18n import _


def _result_row(call: ToolCall, content: str) -> Row:
    return Row(0, "tool", content, tool_call_id=call.id or None, tool_name=call.name)


def _error_row(call: ToolCall, error: str) -> Row:
    return _result_row(call, json.dumps({"error": error}))


class Loop:
    def __init__(self, model: ManagedModel, tools: Registry, emit: Callable[[Event], None]) -> None:
        self._model = model
        self._tools = tools
        self._emit = emit

    async def run(self, max_steps: int) -> RunEnded:
        for _step in range(max_steps):
            reply = await self._ask_model()
            if not (unwrap_reply(reply.text).words or reply.calls):
                thought = reply.partial_row("incomplete")
                await self._model.add([thought] if thought else [], reply)
                return RunEnded("failed", _("The model gave an empty reply."))
            row = reply.row()
            await self._model.add([row], reply)
            if not reply.calls:
                return RunEnded("delivered", reply=reply.text)
            await self._run_calls(tool_calls(row.tool_calls))
        return RunEnded("limit", _("The run reached its limit of {steps} steps.").format(steps=max_steps))

    async def settle(self, waiting: Sequence[ToolCall], chosen: frozenset[int]) -> None:
        """An open call is never run as itself: it is closed as unknown, and a rerun is a new, labelled call."""
        rows = [
            _error_row(call, prompts.SUPERSEDED if at in chosen else prompts.SKIPPED) for at, call in enumerate(waiting)
        ]
        again = [call._replace(id=f"rerun_{secrets.token_hex(8)}") for at, call in enumerate(waiting) if at in chosen]
        if again:
            stored = json.dumps([StreamedCall(call.id, call.name, call.arguments).stored() for call in again])
            rows.append(Row(0, "assistant", prompts.RERUN, tool_calls=stored, finish_reason="tool_calls"))
        await self._model.add(rows)
        await self._run_calls(again)

    async def _ask_model(self) -> ModelReply:
        reply = ModelReply(self._emit)
        try:
            await self._model.answer(reply)
        except (asyncio.CancelledError, ProviderError) as error:
            partial = reply.partial_row(error.finish_reason if isinstance(error, ProviderError) else "incomplete")
            if partial or reply.spent.tokens:
                await self._model.add([partial] if partial else [], reply)
            raise
        return reply

    async def _run_calls(self, calls: Sequence[ToolCall]) -> None:
        """The calls are stored already; each result is stored before the next call starts."""
        for position, call in enumerate(calls):
            self._emit(ToolStarted(call.name, gist(call.arguments)))
            try:
                result = await self._tools.run(call)
            except asyncio.CancelledError:
                not_run = [_error_row(rest, prompts.NOT_RUN) for rest in calls[position + 1 :]]
                await self._model.add([_error_row(call, prompts.INTERRUPTED), *not_run])
                raise
            await self._model.add([_result_row(call, result)])
            self._emit(ToolFinished(call.name))
