"""The agent loop: ask the model, run its tool calls, store each step, and repeat."""

import asyncio
import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hermes_tui.agent import prompts
from hermes_tui.agent.builtin.context import (
    Context,
    Prepared,
    new_generation,
    split_for_compression,
    summarise,
    text_of,
)
from hermes_tui.agent.builtin.storing import MemoryStorage, RunStorage
from hermes_tui.agent.builtin.tools.registry import CancelledBeforeStart, Registry
from hermes_tui.agent.builtin.wire.client import DEFAULT_WINDOW, Client
from hermes_tui.agent.builtin.wire.errors import (
    Curable,
    CutOff,
    ImagesRefused,
    LimitTooLarge,
    Overflow,
    ProviderError,
    Refusal,
    StaleThinking,
)
from hermes_tui.agent.builtin.wire.protocol import ModelReply, StreamedCall, asked_limit
from hermes_tui.agent.events import CallFinished, Event, Notice, Progress, RunEnded, ToolFinished, ToolStarted
from hermes_tui.config.models import price_of
from hermes_tui.config.settings import Settings
from hermes_tui.model.decode import tool_calls
from hermes_tui.model.payload import gist
from hermes_tui.model.records import Row, ToolCall
from hermes_tui.model.runs import Charge
from hermes_tui.model.usage import with_cost
from hermes_tui.model.wrappers import unwrap_reply
from hermes_tui.system.log import handled
from hermes_tui.system.running import to_completion
from hermes_tui.text.i18n import _, sentences

_SUMMARY_TOKENS = 16_000  # The notes need far less, but a model's thinking counts too.
_SLIDES = 4
_LOWER_LIMITS = 3
_OWN_SERVERS = ("custom", "lmstudio")


class PartialSummary(ProviderError):
    def __init__(self, cause: ProviderError) -> None:
        advice = _("With the context setting “window”, the oldest turns are left out instead.")
        super().__init__(sentences(_("The model did not finish its summary, so it is not used."), cause, advice))


@dataclass
class ManagedModel:
    """Calls the model: keeps the request within its window, repairs what it refuses, and prices each call."""

    client: Client
    context: Context
    storage: RunStorage | MemoryStorage
    settings: Settings
    emit: Callable[[Event], None]
    _underestimate: float = 1.0
    """How many tokens the provider counted in the last prompt, for each one that we estimated."""
    _summary_failed: bool = False
    _has_asked_for_window: bool = False
    _silent_limit: int = 0
    """The server would cut a longer prompt without an error."""

    async def _prepare(self) -> Prepared:
        return await asyncio.to_thread(self.context.prepare, self.storage.rows)

    async def _ask_for_window(self) -> bool:
        """Replace a guessed window by what the endpoint states, once, and say whether it changed."""
        if self._has_asked_for_window:
            return False
        self._has_asked_for_window = True
        context, provider, guess = self.context, self.context.provider, self.context.window
        known = provider.context_length or await self.client.stated_window(provider.model)
        # Ollama's own figure counts even against a set one, which is often only what the model was trained for.
        served = await self.client.ollama_window(provider.model) if provider.name == "custom" else None
        if served == 0 and not known:
            notice = _(
                "Ollama gives no context window, so {window:,} tokens are assumed. Set context_length if it is more."
            )
            self.emit(Notice(notice.format(window=DEFAULT_WINDOW)))
            served = DEFAULT_WINDOW
        context.window = min(filter(None, (known, served)), default=guess)
        self._silent_limit = 0 if served is None else served or known
        return context.window != guess

    def _require_uncut(self, tokens: int) -> None:
        if 0 < self._silent_limit < tokens:
            reason = _("Ollama would cut it to {window:,} tokens. Raise OLLAMA_CONTEXT_LENGTH on the server.")
            raise Overflow(reason.format(window=self._silent_limit), self._silent_limit)

    async def answer(self, reply: ModelReply) -> None:
        """Fill `reply` with the model's answer to the stored rows, compressing them first if need be."""
        context, prepared = self.context, await self._prepare()
        # A server of one's own runs a model with any window. Others are asked only before a guess would cost turns.
        is_tight = prepared.turns_left_out or context.wants_compression(prepared, self._underestimate)
        if (is_tight or context.provider.name in _OWN_SERVERS) and await self._ask_for_window():
            prepared = await self._prepare()
        self._require_uncut(prepared.system_tokens + prepared.tool_tokens)  # No compression would help.
        if context.wants_compression(prepared, self._underestimate):
            await self._compress_ahead(fits=prepared.tokens * self._underestimate < context.window)
            prepared = await self._prepare()
        prepared = await self._stream(context, lambda: self.storage.rows, prepared, reply)
        self._underestimate = max(1.0, min(1.5, reply.usage.prompt_tokens / max(1, prepared.tokens)))

    async def _compress_ahead(self, *, fits: bool) -> None:
        """Compress before sending. While the context still fits, a failed summary does not cost the user the reply."""
        if fits and self._summary_failed:
            return
        try:
            await self.compress()
        except PartialSummary as error:
            if not fits:
                raise
            self._summary_failed = True
            self.emit(Notice(str(error)))

    async def _stream(
        self, context: Context, rows: Callable[[], Sequence[Row]], prepared: Prepared, reply: ModelReply
    ) -> Prepared:
        """Send a request, changing it for as long as the provider's errors say how. Gives the one that was answered."""
        # Sliding costs nothing, so it may be tried again; a second compression would hardly shrink the first.
        overflows = _SLIDES if context.policy == "window" else 1
        remedies = {Overflow: overflows, LimitTooLarge: _LOWER_LIMITS, StaleThinking: 1, ImagesRefused: 1}
        while True:
            try:
                self._require_uncut(prepared.tokens)
                await self.client.stream(prepared.body, reply)
                return prepared
            except Curable as error:
                if reply.has_content or not remedies[type(error)]:
                    raise
                handled(error)
                remedies[type(error)] -= 1
                notice = await self._remedy(error, context, prepared)
                refused, prepared = prepared, await asyncio.to_thread(context.prepare, rows())
                if prepared.body == refused.body:
                    raise
                if notice:
                    self.emit(Notice(notice))

    async def _remedy(self, error: Curable, context: Context, prepared: Prepared) -> str:
        """Change the context as an error asks, and give what the user should know of that."""
        if isinstance(error, LimitTooLarge) and error.allowed < (asked_limit(prepared.body) or error.allowed + 1):
            was_chosen = context is self.context and context.provider.max_tokens
            context.provider = context.provider._replace(max_tokens=error.allowed)
            notice = _("max_tokens is too large here, so the reply is limited to {limit:,} tokens.")
            return notice.format(limit=error.allowed) if was_chosen else ""
        if isinstance(error, ImagesRefused):
            context.provider = context.provider._replace(takes_images=False)
            return _("{model} reads only text, so it is not sent the pictures.").format(model=context.provider.model)
        if isinstance(error, StaleThinking):
            context.reasoning_after = self.storage.position.seen_id
        elif isinstance(error, Overflow):
            self._has_asked_for_window = True
            context.window = min(context.window, error.window or context.window, int(prepared.tokens * 0.9))
            if context.policy == "compress":
                await self.compress()
        return ""

    def _charge(self, reply: ModelReply, task: str = "") -> Charge:
        provider, usage = self.context.provider, reply.spent
        if usage.cost is None:
            price = None
            if usage.tokens:
                price = price_of(usage, provider.model, provider.name, provider.base_url, self.settings.prices)
            usage = with_cost(usage, 0, price or 0, None if price is None else "estimated")
        self.emit(CallFinished(provider.model, task, usage))
        return Charge(usage, provider.model, provider.name, provider.shown_url, task)

    async def add(self, rows: Sequence[Row], reply: ModelReply | None = None) -> None:
        """Store rows, with the cost of the reply that they came from."""
        await to_completion(lambda: self.storage.add(rows, self._charge(reply) if reply else None))
        if reply and rows:
            self.context.block_order[self.storage.rows[-1].id] = reply.block_order

    def _show_waits(self, event: Event) -> None:
        if isinstance(event, Progress):
            self.emit(event)

    async def notes_on(self, conversation: str) -> str:
        """Summarise a conversation. Raises unless the summary is whole, since it will stand in for the text."""
        await self._ask_for_window()
        provider, window = self.context.provider, self.context.window
        allowed = min(filter(None, (_SUMMARY_TOKENS, window // 4, provider.max_tokens, provider.output_limit)))
        summariser = Context(provider._replace(max_tokens=max(64, allowed)), prompts.SUMMARISER, [], "full", window)

        async def ask(text: str) -> str:
            reply, asked = ModelReply(self._show_waits), [Row(0, "user", text)]
            try:
                await self._stream(summariser, lambda: asked, summariser.prepare(asked), reply)
            except (CutOff, Refusal) as error:
                raise PartialSummary(error) from error
            finally:
                if reply.ending or reply.spent.tokens:
                    await to_completion(lambda: self.storage.charge(self._charge(reply, "compression")))
            if not (said := unwrap_reply(reply.text)).words:
                raise ProviderError(_("The model gave an empty summary, so nothing was compressed."))
            return said.words if said.thoughts else reply.text

        return await summarise(conversation, window, ask)

    async def compress(self) -> bool:
        """Replace the older rows by a summary, and say whether there were any."""
        await self._ask_for_window()
        older, kept = split_for_compression(self.storage.rows, self.context.window)
        if not older:
            return False
        self.emit(Notice(_("Compressing the older turns into a summary.")))
        generation = new_generation(await self.notes_on(text_of(older)), older, kept)
        in_place = self.settings.agent.own_compression == "in_place"
        await to_completion(lambda: self.storage.replace_context(generation, own_in_place=in_place))
        self.context.reasoning_after = self.storage.position.seen_id
        return True


def _result_row(call: ToolCall, content: str) -> Row:
    return Row(0, "tool", content, tool_call_id=call.id or None, tool_name=call.name)


def _error_row(call: ToolCall, error: str) -> Row:
    return _result_row(call, json.dumps({"error": error}))


@dataclass
class Loop:
    """Alternates model calls and tool calls. It knows neither how tools work nor how rows are stored."""

    model: ManagedModel
    tools: Registry
    emit: Callable[[Event], None]

    async def run(self, max_steps: int) -> RunEnded:
        for _step in range(max_steps):
            reply = await self._ask_model()
            if not (unwrap_reply(reply.text).words or reply.calls):
                thought = reply.partial_row("incomplete")
                await self.model.add([thought] if thought else [], reply)
                return RunEnded("failed", _("The model gave an empty reply."))
            row = reply.row()
            await self.model.add([row], reply)
            if not reply.calls:
                return RunEnded("delivered", reply=reply.text)
            await self._run_calls(tool_calls(row.tool_calls))
        return RunEnded(
            "limit",
            _("Stopped after {steps} steps, which is the limit set by agent.max_steps.").format(steps=max_steps),
        )

    async def close_open_calls(self, waiting: Sequence[ToolCall], chosen: frozenset[int]) -> None:
        """Close the calls that have no result as unknown, and run the chosen ones again as new, labelled calls."""
        rows = [
            _error_row(call, prompts.SUPERSEDED if at in chosen else prompts.SKIPPED) for at, call in enumerate(waiting)
        ]
        again = [call._replace(id=f"rerun_{secrets.token_hex(8)}") for at, call in enumerate(waiting) if at in chosen]
        if again:
            stored = json.dumps([StreamedCall(call.id, call.name, call.arguments).stored() for call in again])
            rows.append(Row(0, "assistant", prompts.RERUN, tool_calls=stored, finish_reason="tool_calls"))
        await self.model.add(rows)
        await self._run_calls(again)

    async def _ask_model(self) -> ModelReply:
        reply = ModelReply(self.emit)
        try:
            await self.model.answer(reply)
        except (asyncio.CancelledError, ProviderError) as error:
            partial = reply.partial_row(error.finish_reason if isinstance(error, ProviderError) else "incomplete")
            if partial or reply.spent.tokens:
                await self.model.add([partial] if partial else [], reply)
            raise
        return reply

    async def _run_calls(self, calls: Sequence[ToolCall]) -> None:
        """Run calls that are stored already. Each result is stored before the next call starts."""
        for position, call in enumerate(calls):
            self.emit(ToolStarted(call.name, gist(call.arguments)))
            try:
                result = await self.tools.run(call)
            except asyncio.CancelledError as error:
                fate = prompts.NOT_RUN if isinstance(error, CancelledBeforeStart) else prompts.INTERRUPTED
                not_run = [_error_row(rest, prompts.NOT_RUN) for rest in calls[position + 1 :]]
                await self.model.add([_error_row(call, fate), *not_run])
                raise
            await self.model.add([_result_row(call, result)])
            self.emit(ToolFinished(call.name))
