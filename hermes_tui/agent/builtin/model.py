"""The model as the loop sees it: it keeps the context within the window, and prices each call."""

import asyncio
from collections.abc import Callable, Sequence

from hermes_tui.agent import prompts
from hermes_tui.agent.builtin.compression import new_generation, split_for_compression, summarise
from hermes_tui.agent.builtin.context import Context, Prepared
from hermes_tui.agent.builtin.journal import Journal
from hermes_tui.agent.builtin.wire.client import Client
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
from hermes_tui.agent.builtin.wire.ollama import DEFAULT_WINDOW
from hermes_tui.agent.builtin.wire.protocol import asked_limit
from hermes_tui.agent.builtin.wire.reply import ModelReply
from hermes_tui.agent.events import CallFinished, Event, Notice, Progress
from hermes_tui.agent.threads import to_completion
from hermes_tui.config.prices import price_of
from hermes_tui.config.settings import Settings
from hermes_tui.model.appending import Charge
from hermes_tui.model.records import Row
from hermes_tui.model.usage import with_cost
from hermes_tui.model.wrappers import unwrap_reply
from hermes_tui.system.log import handled
from hermes_tui.text.i18n import _, sentences

_SUMMARY_TOKENS = 16_000  # The notes need far less, but a model's thinking counts too.
_SLIDES = 4
_LOWER_LIMITS = 3
_OWN_SERVERS = ("custom", "lmstudio")


class _PartialSummary(ProviderError):
    def __init__(self, cause: ProviderError) -> None:
        advice = _("The context policy “window” needs no summary.")
        super().__init__(sentences(_("The summary is not whole, so it replaces nothing."), cause, advice))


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
        self._summary_failed = False
        self._has_asked_for_window = False
        self._silent_limit = 0
        """The server would cut a longer prompt without an error."""

    async def _prepare(self) -> Prepared:
        return await asyncio.to_thread(self._context.prepare, self._journal.rows)

    async def _ask_for_window(self) -> bool:
        """Replace a guess by what the endpoint states, once. Returns whether the window changed."""
        if self._has_asked_for_window:
            return False
        self._has_asked_for_window = True
        context, provider, guess = self._context, self._context.provider, self._context.window
        known = provider.context_length or await self._client.stated_window(provider.model)
        # Ollama's own figure counts even against a set one, which is often only what the model was trained for.
        served = await self._client.ollama_window(provider.model) if provider.name == "custom" else None
        if served == 0 and not known:
            notice = _(
                "Ollama does not say its window, so {window:,} tokens are assumed. Set context_length if it is more."
            )
            self._emit(Notice(notice.format(window=DEFAULT_WINDOW)))
            served = DEFAULT_WINDOW
        context.window = min(filter(None, (known, served)), default=guess)
        self._silent_limit = 0 if served is None else served or known
        return context.window != guess

    def _require_uncut(self, tokens: int) -> None:
        if 0 < self._silent_limit < tokens:
            reason = _("Ollama would cut it to {window:,} tokens. Raise OLLAMA_CONTEXT_LENGTH on the server.")
            raise Overflow(reason.format(window=self._silent_limit), self._silent_limit)

    async def answer(self, reply: ModelReply) -> None:
        context, prepared = self._context, await self._prepare()
        # A server of one's own runs a model with any window. Others are asked only before a guess would cost turns.
        is_tight = prepared.turns_left_out or context.wants_compression(prepared, self._underestimate)
        if (is_tight or context.provider.name in _OWN_SERVERS) and await self._ask_for_window():
            prepared = await self._prepare()
        self._require_uncut(prepared.system_tokens + prepared.tool_tokens)  # No compression would help.
        if context.wants_compression(prepared, self._underestimate):
            await self._compress_ahead(fits=prepared.tokens * self._underestimate < context.window)
            prepared = await self._prepare()
        prepared = await self._stream(context, lambda: self._journal.rows, prepared, reply)
        self._underestimate = max(1.0, min(1.5, reply.usage.prompt_tokens / max(1, prepared.tokens)))

    async def _compress_ahead(self, *, fits: bool) -> None:
        """While the context still fits, a model that writes no whole summary need not cost the user the reply."""
        if fits and self._summary_failed:
            return
        try:
            await self.compress()
        except _PartialSummary as error:
            if not fits:
                raise
            self._summary_failed = True
            self._emit(Notice(str(error)))

    async def _stream(
        self, context: Context, rows: Callable[[], Sequence[Row]], prepared: Prepared, reply: ModelReply
    ) -> Prepared:
        """Change the request for as long as the provider's errors say how. Returns the one that was answered."""
        # Sliding costs nothing, so it may be tried again; a second compression would hardly shrink the first.
        overflows = _SLIDES if context.policy == "window" else 1
        remedies = {Overflow: overflows, LimitTooLarge: _LOWER_LIMITS, StaleThinking: 1, ImagesRefused: 1}
        while True:
            try:
                self._require_uncut(prepared.tokens)
                await self._client.stream(prepared.body, reply)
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
                    self._emit(Notice(notice))

    async def _remedy(self, error: Curable, context: Context, prepared: Prepared) -> str:
        """Returns what the user should know of the change."""
        if isinstance(error, LimitTooLarge) and error.allowed < (asked_limit(prepared.body) or error.allowed + 1):
            was_chosen = context is self._context and context.provider.max_tokens
            context.provider = context.provider._replace(max_tokens=error.allowed)
            notice = _("max_tokens is too large here, so the reply is limited to {limit:,} tokens.")
            return notice.format(limit=error.allowed) if was_chosen else ""
        if isinstance(error, ImagesRefused):
            context.provider = context.provider._replace(takes_images=False)
            return _("{model} reads only text, so it is not sent the images.").format(model=context.provider.model)
        if isinstance(error, StaleThinking):
            context.reasoning_after = self._journal.position.seen_id
        elif isinstance(error, Overflow):
            self._has_asked_for_window = True
            context.window = min(context.window, error.window or context.window, int(prepared.tokens * 0.9))
            if context.policy == "compress":
                await self.compress()
        return ""

    def _charge(self, reply: ModelReply, task: str = "") -> Charge:
        provider, usage = self._context.provider, reply.spent
        if usage.cost is None:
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

    def _show_waits(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._emit(event)

    async def notes_on(self, rows: Sequence[Row]) -> str:
        """Raises unless the notes are whole, since they will stand in for the rows."""
        await self._ask_for_window()
        provider, window = self._context.provider, self._context.window
        allowed = min(filter(None, (_SUMMARY_TOKENS, window // 4, provider.max_tokens, provider.output_limit)))
        summariser = Context(provider._replace(max_tokens=max(64, allowed)), prompts.SUMMARISER, [], "full", window)

        async def ask(text: str) -> str:
            reply, asked = ModelReply(self._show_waits), [Row(0, "user", text)]
            try:
                await self._stream(summariser, lambda: asked, summariser.prepare(asked), reply)
            except (CutOff, Refusal) as error:
                raise _PartialSummary(error) from error
            finally:
                if reply.ending or reply.spent.tokens:
                    await to_completion(lambda: self._journal.charge(self._charge(reply, "compression")))
            if not (said := unwrap_reply(reply.text)).words:
                raise ProviderError(_("The model gave an empty summary, so nothing was compressed."))
            return said.words if said.thoughts else reply.text

        return await summarise(rows, window, ask)

    async def compress(self) -> bool:
        await self._ask_for_window()
        older, kept = split_for_compression(self._journal.rows, self._context.window)
        if not older:
            return False
        self._emit(Notice(_("Compressing the older turns into a summary.")))
        generation = new_generation(await self.notes_on(older), older, kept)
        in_place = self._settings.agent.own_compression == "in_place"
        await to_completion(lambda: self._journal.replace_context(generation, own_in_place=in_place))
        self._context.reasoning_after = self._journal.position.seen_id
        return True
