"""Choosing an engine, and running a request on it under the conversation's lock."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from hermes_tui.agent.builtin import BuiltinEngine
from hermes_tui.agent.checks import locked, restore_if_kept
from hermes_tui.agent.events import Host, Question, RunEnded, TextDelta
from hermes_tui.agent.hermes.engine import HermesEngine
from hermes_tui.agent.hermes.locate import HermesUnavailable, hermes_launcher
from hermes_tui.agent.inspection import Destination, Inspection, inspect_request
from hermes_tui.agent.planning import config_folder, provider_for, provider_override
from hermes_tui.agent.repeats import earlier_ending, stored_input
from hermes_tui.agent.request import EngineName, Refused, Request
from hermes_tui.agent.thinking import ThinkingAsReasoning
from hermes_tui.agent.threads import to_completion
from hermes_tui.archive.append import Appender, conversation_lock
from hermes_tui.archive.archive import Archive
from hermes_tui.config.prices import listed_context_window
from hermes_tui.config.profiles import DATABASE_NAME, own_profile
from hermes_tui.config.provider import ProfileConfig, without_password
from hermes_tui.config.settings import ProviderSettings, Settings
from hermes_tui.errors import UserError
from hermes_tui.history.records import Conversation
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _, sentences


def choose_engine(archive: Archive, settings: Settings, wanted: str = "") -> tuple[EngineName, str]:
    """The engine, and why."""
    wanted = wanted or settings.agent.engine
    if wanted != "auto":
        return "hermes" if wanted == "hermes" else "builtin", _("as chosen")
    if archive.profile.kind != "hermes":
        return "builtin", _("not a Hermes profile")
    if settings.agent.hermes_python or hermes_launcher():
        return "hermes", _("Hermes is installed")
    return "builtin", _("Hermes is not installed")


def needs_builtin(request: Request) -> bool:
    """Hermes would give a chat its memory and tools, and has no counterpart of the other two."""
    return request.chat is not None or request.action in ("resume", "hand_off")


class Engines:
    """Both engines for one profile. Use it from one event loop."""

    def __init__(
        self, archive: Archive, settings: Settings, on_work: Callable[[str], object] = lambda conversation: None
    ) -> None:
        """`on_work` is told of a conversation in which Hermes is at work by itself. A `follow` request shows it."""
        self._archive = archive
        self._settings = settings
        self._on_work = on_work
        self.builtin = BuiltinEngine(archive, settings)
        self._hermes: list[HermesEngine] = []

    def _holding(self, conversation: str | None) -> HermesEngine | None:
        return next((engine for engine in self._hermes if engine.holds(conversation)), None)

    def _hermes_for(self, conversation: str | None) -> HermesEngine:
        """The one that has this conversation open, else one that can drop its own without ending any work."""
        spare = (each for each in self._hermes if not (each.is_running or each.has_work or each.commands))
        if engine := self._holding(conversation) or next(spare, None):
            return engine
        self._hermes.append(HermesEngine(self._archive, self._settings, self._on_work))
        return self._hermes[-1]

    @property
    def background_commands(self) -> list[str]:
        """Those that Hermes still runs. `close` ends them."""
        return [command for engine in self._hermes for command in engine.commands]

    def destination(self, request: Request, engine: EngineName) -> Destination:
        """Where the request would go. Blocks."""
        archive = self._archive
        session = archive.family(request.session).parts[-1] if request.session else None
        try:
            plan = self.builtin.plan(request)
            provider, share = plan.context.provider, plan.preview("").tokens / plan.context.window
            found = Destination(provider.model, provider.shown_url, share)
        except UserError as error:
            if engine == "builtin":
                return Destination(problem=str(error))
            found = Destination(ProfileConfig(config_folder(archive.profile)).model, _("Hermes' own login"))
        if engine == "builtin" or session is None:
            return found
        # Hermes prefers what the session's row names to what the profile does.
        own_url = Appender(archive).endpoint(session.id)
        model = request.model or session.model or found.model
        return replace(found, model=model, endpoint=without_password(own_url or found.endpoint))

    def inspect(self, request: Request) -> Inspection:
        """What the built-in engine would send. Blocks; nothing is asked and nothing is stored."""
        return inspect_request(self._archive, self._settings, self.builtin.plan(request), request.text)

    async def models(self) -> list[str]:
        """Those that the profile's endpoint offers."""
        provider = await asyncio.to_thread(provider_for, self._archive, self._settings, "unset")
        return await (await self.builtin.client(provider)).models()

    def entered_provider(self) -> ProviderSettings:
        """What the user has entered for this profile, over settings.toml."""
        return provider_override(self._archive, self._settings)

    def enter_provider(self, entered: ProviderSettings) -> None:
        """Remember its endpoint, model and key variable. With none of them, the profile's own count again."""
        self._archive.notes.set_provider(entered)

    async def warm(self, engine: EngineName, conversation: str | None = None) -> None:
        """Do the slow part of a first send while the user is still typing."""
        if engine == "hermes":
            self._require_hermes_profile()
            await self._hermes_for(conversation).warm()
            return
        provider = await asyncio.to_thread(provider_for, self._archive, self._settings)
        await self.builtin.client(provider)
        await asyncio.to_thread(listed_context_window, provider.model, provider.name, provider.base_url)

    def _require_hermes_profile(self) -> None:
        self._archive.require_writable()
        if self._archive.profile.database.name != DATABASE_NAME or self._archive.profile.kind == "demo":
            raise Refused(_("Hermes can open only a profile's own state.db. Use the built-in engine."))
        if hazard := Appender(self._archive).damage():
            raise Refused(hazard.reason)

    async def _away_from_damage(self, request: Request, engine: EngineName, host: Host) -> tuple[Request, EngineName]:
        """Neither engine writes to a damaged file. The built-in one forks into a profile of our own instead."""
        if request.action == "follow" or not (hazard := await asyncio.to_thread(Appender(self._archive).damage)):
            return request, engine
        if not (request.forks or request.chat or self._archive.read_only):
            choices = (("own", _("Continue in a fork, in a profile of our own")), ("stop", _("Cancel")))
            if await host.ask(Question(hazard.reason, choices)) != "own":
                raise Refused(_("Nothing was sent. With --fork it continues in a profile of our own."))
            request = replace(request, fork=request.session is not None)
        return request, "builtin"

    async def run(self, request: Request, engine: EngineName, host: Host) -> RunEnded:
        """Never raises for a failure that the user should hear of: the last event says how the run ended."""
        host = ThinkingAsReasoning(host)
        try:
            ended = await self._run(*await self._away_from_damage(request, engine, host), host)
        except asyncio.CancelledError:
            ended = RunEnded("cancelled", _("Cancelled."))
        except HermesUnavailable as error:
            ended = RunEnded("failed", f"{error}\n" + _("The built-in engine can continue without Hermes."))
        except UserError as error:
            ended = RunEnded("failed", str(error))
        host.emit(ended)
        return ended

    async def _run(self, request: Request, engine: EngineName, host: Host) -> RunEnded:
        archive = self._archive
        archive.require_writable()
        if request.action == "follow":
            return await self._follow(request, host)
        if request.chat:  # Platforms number their messages within each chat.
            request = replace(request, input_id=f"{request.chat} {request.input_id}")
        if not (request.reset and not request.text.strip()):
            request.check()
        if request.joins_hermes(engine) and (hermes := self._holding(request.session)):
            await hermes.make_way()
        async with AsyncExitStack() as stack:
            # A request to an existing conversation is serialised by that conversation's lock.
            if request.chat:
                await stack.enter_async_context(locked(archive, f"chat {request.chat}", host))
            elif request.session is None and request.repeatable:
                await stack.enter_async_context(locked(archive, f"input {request.input_id}", host))
            held = await self._lock(stack, request.session, None, host)
            earlier = archive.notes.run(request.input_id)
            if earlier and (ended := await asyncio.to_thread(earlier_ending, archive, earlier)):
                host.emit(TextDelta(ended.reply))
                return ended
            if earlier and (await asyncio.to_thread(stored_input, archive, earlier)) is None:
                earlier = None
            if earlier:
                request = replace(request, session=earlier.session, fork=False, fork_after=None, fork_before=None)
                engine = engine if earlier.engine == "hermes" else "builtin"
            elif request.chat:
                request = await to_completion(lambda: self._for_chat(request))
                if request.reset and not request.text.strip():
                    return RunEnded("delivered", _("The chat was reset."))
            held = await self._lock(stack, request.session, held, host)
            if request.session is not None:
                await restore_if_kept(archive, request.session, host)
            conversation = held.id if held and not request.forks else None
            if engine == "hermes" and not needs_builtin(request):
                self._require_hermes_profile()
                return await self._hermes_for(conversation).run(request, host, earlier)
            if hermes := self._holding(conversation):
                await hermes.release()  # It would not see our rows, and its next compression would drop them.
            return await self.builtin.run(request, host, earlier)

    async def _follow(self, request: Request, host: Host) -> RunEnded:
        """Hermes is at work whether or not we get the lock, and its questions cannot wait for it."""
        hermes = self._holding(request.session)
        if hermes is None or request.session is None:
            return RunEnded("delivered")
        lock = conversation_lock(self._archive, request.session)
        with tolerating(OSError, sqlite3.Error):
            lock.acquire()
        try:
            return await hermes.run(request, host)
        finally:
            lock.release()

    async def _lock(
        self, stack: AsyncExitStack, session: str | None, held: Conversation | None, host: Host
    ) -> Conversation | None:
        if session is None:
            return None
        conversation = (await asyncio.to_thread(self._archive.family, session)).conversation
        if held is None or held.id != conversation.id:
            await stack.enter_async_context(locked(self._archive, conversation.id, host))
        return conversation

    def chat_session(self, chat: str) -> str | None:
        session = self._archive.notes.chat_session(chat)
        return session if session and Appender(self._archive).session(session) else None

    def _for_chat(self, request: Request) -> Request:
        archive, chat = self._archive, request.chat or ""
        if hazard := Appender(archive).hazard():  # A fork for each message would give the chat no memory.
            advice = _("Keep chats in a profile of our own: -p {name}").format(name=own_profile().name)
            raise Refused(sentences(hazard.reason, advice))
        session = self.chat_session(chat)
        if session and request.reset:
            Appender(archive).end(archive.family(session).conversation.tip, "session_reset")
            archive.notes.set_chat_session(chat, None)
            session = None
        return replace(request, session=session)

    async def close(self) -> None:
        for engine in self._hermes:
            with tolerating(UserError):
                await engine.close()
        await self.builtin.close()
