"""The model as the loop sees it: it keeps the context within the window, and prices each call."""

import asyncio
from collections.abc import Callable, Sequence

from hermes_tui.agent import prompts
from hermes_tui.agent.builtin.compression import new_generation, split_for_compression, summarise
from hermes_tui.agent.builtin.context import Context, Prepared
from hermes_tui.agent.builtin.journal import Journal
from hermes_tui.agent.builtin.wire.client import Client
from hermes_tui.agent.builtin.wire.reply import ModelReply, Overflow, ProviderError, StaleThinking
from hermes_tui.agent.events import CallFinished, Event, Notice
from hermes_tui.agent.threads import to_completion
from hermes_tui.config.prices import price_of
from hermes_tui.config.settings import Settings
from hermes_tui.history.appending import Charge
from hermes_tui.history.records import Row
from hermes_tui.history.usage import with_cost
from hermes_tui.system.log import handled
from hermes_tui.text.i18n import _

_SUMMARY_TOKENS = 4000
_SLIDES = 4


class ManagedModel:
    def __init__(
        self, client: Client, context: Context, journal: Journal, settings: Settings, emit: Callable[[Event], None]
    ) -> None:
        self._client = client
        self._context = context
        self._journal = journal
        self._settings = settings
        self._emit = emit
        self._underestimate = 1.0

    async def _prepare(self) -> Prepared:
        return await asyncio.to_thread(self._context.prepare, self._journal.rows)

    async def answer(self, reply: ModelReply) -> None:
        context, prepared = self._context, await self._prepare()
        if context.wants_compression(prepared, self._underestimate):
            await self.compress()
            prepared = await self._prepare()
        # Sliding costs nothing, so it may be tried again; a second compression would hardly shrink the first.
        for remedies_left in reversed(range(1 + (_SLIDES if context.policy == "window" else 1))):
            try:
                await self._client.stream(prepared.body, reply)
                break
            except (Overflow, StaleThinking) as error:
                if reply.has_content or not remedies_left:
                    raise
                handled(error)
                await self._remedy(error, prepared)
                refused, prepared = prepared, await self._prepare()
                if prepared.body == refused.body:
                    raise
        self._underestimate = max(1.0, min(1.5, reply.usage.prompt_tokens / max(1, prepared.tokens)))

    async def _remedy(self, error: Overflow | StaleThinking, prepared: Prepared) -> None:
        context = self._context
        if isinstance(error, StaleThinking):
            context.reasoning_after = self._journal.position.seen_id
            return
        context.window = min(context.window, error.window or context.window, int(prepared.tokens * 0.9))
        if context.policy == "compress":
            await self.compress()

    def _charge(self, reply: ModelReply, task: str = "") -> Charge:
        provider, usage = self._context.provider, reply.usage
        price = None
        if usage.tokens:
            price = price_of(usage, provider.model, provider.name, provider.base_url, self._settings.prices)
        usage = with_cost(usage, 0, price or 0, None if price is None else "estimated")
        self._emit(CallFinished(provider.model, task, usage))
        return Charge(usage, provider.model, provider.name, provider.shown_url, task)

    async def add(self, rows: Sequence[Row], reply: ModelReply | None = None) -> None:
        await to_completion(lambda: self._journal.add(rows, self._charge(reply) if reply else None))
        if reply and rows:
            self._context.block_order[self._journal.rows[-1].id] = reply.block_order

    async def notes_on(self, rows: Sequence[Row]) -> str:
        context = self._context
        allowed = min(_SUMMARY_TOKENS, context.window // 8, context.provider.max_tokens or _SUMMARY_TOKENS)
        provider = context.provider._replace(max_tokens=max(64, allowed))
        summariser = Context(provider, prompts.SUMMARISER, [], "full", context.window)

        async def ask(text: str) -> str:
            reply = ModelReply()
            await self._client.stream(summariser.prepare([Row(0, "user", text)]).body, reply)
            await to_completion(lambda: self._journal.charge(self._charge(reply, "compression")))
            if not reply.text.strip():
                raise ProviderError(_("The model gave an empty summary, so nothing was compressed."))
            return reply.text

        return await summarise(rows, context.window, ask)

    async def compress(self) -> bool:
        older, kept = split_for_compression(self._journal.rows, self._context.window)
        if not older:
            return False
        self._emit(Notice(_("Compressing the older turns into a summary.")))
        generation = new_generation(await self.notes_on(older), older, kept)
        in_place = self._settings.agent.own_compression == "in_place"
        await to_completion(lambda: self._journal.replace_context(generation, own_in_place=in_place))
        self._context.reasoning_after = self._journal.position.seen_id
        return True
