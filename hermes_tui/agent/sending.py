"""The way in for every message: locks its conversation, gets the user's consent, and hands it to an engine."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from hermes_tui.agent.allowed_commands import AllowingPrefixes
from hermes_tui.agent.attachments import with_summary
from hermes_tui.agent.builtin.engine import BuiltinEngine
from hermes_tui.agent.builtin.loop import PartialSummary
from hermes_tui.agent.builtin.storing import MemoryStorage
from hermes_tui.agent.builtin.wire.errors import ProviderError
from hermes_tui.agent.confirmations import confirm, confirm_scrubbed
from hermes_tui.agent.events import Host, Notice, Progress, Question, RunEnded, TextDelta, ThinkingAsReasoning
from hermes_tui.agent.hermes.engine import HermesEngine
from hermes_tui.agent.hermes.locate import HermesUnavailable, hermes_launcher
from hermes_tui.agent.input_ids import ONLY_RESET, earlier_run, place_of, run_key
from hermes_tui.agent.inspection import Destination, Inspection, confirm_attachments, destination_of, inspect_request
from hermes_tui.agent.providers import provider_for, provider_override
from hermes_tui.agent.request import EngineName, Refused, Request
from hermes_tui.api.append import HermesAppender, conversation_lock
from hermes_tui.api.archive import Archive
from hermes_tui.api.trash import needs_restoring, restore
from hermes_tui.config.endpoints import OnlyHermes, ProviderNotSet
from hermes_tui.config.profiles import own_profile
from hermes_tui.config.settings import ProviderSettings, Settings
from hermes_tui.errors import UserError
from hermes_tui.model.runs import RunRecord
from hermes_tui.system import log
from hermes_tui.system.folders import cannot_write
from hermes_tui.system.running import to_completion
from hermes_tui.text.i18n import _, sentences

_LOCK_WAIT_SECONDS = 300


def choose_engine(archive: Archive, settings: Settings, wanted: str = "") -> tuple[EngineName, str]:
    """Give the engine to use, and why."""
    wanted = wanted or settings.agent.engine
    if wanted != "auto":
        return "hermes" if wanted == "hermes" else "builtin", _("as chosen")
    if archive.profile.kind != "hermes":
        return "builtin", _("not a Hermes profile")
    if settings.agent.hermes_python or hermes_launcher():
        return "hermes", _("it is installed")
    return "builtin", _("Hermes is not installed")


class Engines:
    """Sends the messages of one profile. Await its methods from one event loop; the others block, and send nothing."""

    def __init__(
        self, archive: Archive, settings: Settings, on_work: Callable[[str], object] = lambda conversation: None
    ) -> None:
        """`on_work` is told of a conversation in which Hermes is at work by itself. A `follow` request shows it."""
        self._archive = archive
        self._settings = settings
        self._builtin = BuiltinEngine(archive, settings)
        self._hermes = HermesEngine(archive, settings, on_work)

    @property
    def background_commands(self) -> list[str]:
        """The commands that Hermes still runs. `close` ends them."""
        return [command for instance in self._hermes.instances for command in instance.commands]

    def destination(self, request: Request, engine: EngineName) -> Destination:
        return destination_of(self._archive, self._settings, request, engine)

    def inspect(self, request: Request) -> Inspection:
        """Describe the request that the built-in engine would send."""
        if request.chat and not request.reset:
            request = replace(request, session=_chat_session(self._archive, request.chat))
        return inspect_request(self._archive, self._settings, request)

    def entered_provider(self) -> ProviderSettings:
        """Give the provider that the user has entered for this profile, over that of settings.toml."""
        return provider_override(self._archive, self._settings)

    def enter_provider(self, entered: ProviderSettings) -> None:
        self._archive.notes.set_provider(entered)

    async def models(self) -> list[str]:
        """Ask the profile's endpoint which models it offers."""
        provider = await asyncio.to_thread(provider_for, self._archive, self._settings, "unset")
        return await (await self._builtin.client(provider)).models()

    async def warm(self, engine: EngineName, conversation: str | None = None) -> None:
        """Do the slow part of a first send while the user is still typing."""
        await (self._hermes.warm(conversation) if engine == "hermes" else self._builtin.warm())

    async def close(self) -> None:
        await self._hermes.close()
        await self._builtin.close()

    async def run(self, request: Request, engine: EngineName, host: Host) -> RunEnded:
        """Carry a request out. A failure that the user should hear of is not raised: the last event says it."""
        host = ThinkingAsReasoning(AllowingPrefixes(host, self._archive))
        try:
            ended = await self._run(request, engine, host)
        except asyncio.CancelledError:
            ended = RunEnded("cancelled", _("Cancelled."))
        except HermesUnavailable as error:
            ended = RunEnded("failed", f"{error}\n" + _("The built-in engine can continue without Hermes."))
        except UserError as error:
            ended = RunEnded("failed", str(error))
        log.note("run ended: %s", ended.outcome)
        host.emit(ended)
        return ended

    async def _run(self, request: Request, engine: EngineName, host: Host) -> RunEnded:
        archive = self._archive
        archive.require_writable()
        if request.action == "follow":
            return await self._hermes.follow(request, host)
        # Neither engine writes to a damaged file.
        if damage := await asyncio.to_thread(HermesAppender(archive).damage):
            request, engine = await _in_own_profile(request, damage.reason, host), "builtin"
        if not request.only_resets:
            request.check()
        if request.joins_hermes(engine) and (hermes := self._hermes.holding(request.session)):
            await hermes.make_way()
        engine = "builtin" if request.needs_builtin else engine

        with closing(_Locks(archive, host)) as locks:
            request, earlier = await _lock_and_find_repeat(archive, request, locks)
            if isinstance(earlier, RunEnded):
                host.emit(TextDelta(earlier.reply))
                return earlier
            if earlier is None:
                request = await self._prepare(request, engine, host)
                if request.only_resets:
                    return RunEnded("delivered", _("The chat was reset."))
            elif earlier.engine == "builtin":
                engine = "builtin"
            if request.session:
                await locks.take(request.session)
                await _restore_if_only_here(archive, request.session, host)

            log.note("%s in %s by the %s engine", request.action, request.session, engine)
            if engine == "hermes":
                return await self._hermes.run(request, host, earlier)
            if not request.forks and (hermes := self._hermes.holding(request.session)):
                await hermes.release()  # It would not see our rows, and its next compression would drop them.
            return await self._builtin.run(request, host, earlier)

    async def _prepare(self, request: Request, engine: EngineName, host: Host) -> Request:
        """Ask about scrubbed secrets and about attachments. Only then is a chat reset, or a summary paid for."""
        archive, settings = self._archive, self._settings
        if request.chat:
            # A fork each time would have no memory.
            if blocker := await asyncio.to_thread(HermesAppender(archive).blocker):
                advice = _("Use a profile of hermes-tui's own for chats: -p {name}").format(name=own_profile().name)
                raise Refused(sentences(blocker.reason, advice))
            session = None if request.reset else await asyncio.to_thread(_chat_session, archive, request.chat)
            request = replace(request, session=session)
        if request.reset and not request.only_resets:  # A chat is not ended for a message that has nowhere to go.
            await asyncio.to_thread(provider_for, archive, settings, request.model)
        await confirm_scrubbed(archive, request.session, host)
        await confirm_attachments(archive, settings, request, engine, host)
        if request.reset:
            await to_completion(partial(_reset_chat, archive, request))
        return await self._with_summaries(request, host)

    async def _with_summaries(self, request: Request, host: Host) -> Request:
        """Summarise what does not fit of a chat that is carried on. If that fails, ask whether to go on without."""
        storage, attachments = MemoryStorage(), list(request.attachments)
        for at, chat in ((at, each) for at, each in enumerate(attachments) if each.to_summarise):
            host.emit(Progress(_("Summarising the earlier part of {name}.").format(name=chat.name)))
            try:
                notes = await self._builtin.summarise(request, chat.to_summarise, host, storage)
                attachments[at] = with_summary(chat, notes)
            except (ProviderError, ProviderNotSet) as error:
                cause = error.__cause__ if isinstance(error, PartialSummary) else error  # Its advice is not for this.
                why = _("Only Hermes itself can reach this model.") if isinstance(error, OnlyHermes) else str(cause)
                text = _("No summary could be made, so only the first prompt and the latest turns would be sent.")
                await confirm(host, sentences(text, why), _("Send it without a summary"))
        return replace(request, attachments=tuple(attachments), spent=tuple(storage.charges))


class _Locks:
    """The locks that a run holds. Turns of one conversation never interleave: the second waits."""

    def __init__(self, archive: Archive, host: Host) -> None:
        self._archive = archive
        self._host = host
        self._names: set[str] = set()
        self._stack = ExitStack()

    async def take(self, name: str) -> bool:
        """Wait for a lock, and say whether it is a new one."""
        if name in self._names:
            return False
        lock, deadline = conversation_lock(self._archive, name), time.monotonic() + _LOCK_WAIT_SECONDS
        try:
            if not lock.acquire():
                self._host.emit(Notice(_("Waiting: another turn is running in this conversation.")))
                while not lock.acquire():
                    if time.monotonic() > deadline:
                        raise Refused(_("Another turn is still running in this conversation."))
                    await asyncio.sleep(0.1)
        except (OSError, sqlite3.Error) as error:
            raise cannot_write(self._archive.notes.file.path.parent, error) from error
        self._names.add(name)
        self._stack.callback(lock.release)
        return True

    def close(self) -> None:
        self._stack.close()


async def _lock_and_find_repeat(
    archive: Archive, request: Request, locks: _Locks
) -> tuple[Request, RunEnded | RunRecord | None]:
    """Give the request with its conversation's id, and any earlier run of the same input.

    That is a `RunEnded` to repeat if the run was finished, and else a `RunRecord` to resume.
    """
    family = await asyncio.to_thread(archive.family, request.session) if request.session else None
    session = family.conversation.id if family else None
    if request.chat:
        await locks.take(f"chat {request.chat}")
    elif session or request.repeatable:
        await locks.take(session or f"input {request.input_id}")
    earlier = await asyncio.to_thread(earlier_run, archive, request, family)
    if isinstance(earlier, RunRecord):
        place = await asyncio.to_thread(place_of, archive, earlier)
        session = place and (await asyncio.to_thread(archive.family, place)).conversation.id
        if session and await locks.take(session):  # In its fork the run may have gone on, so we look again.
            earlier = await asyncio.to_thread(earlier_run, archive, request, family)
    request = replace(request, session=session, input_id=run_key(request, family))
    return replace(request, fork=False, fork_after=None, fork_before=None) if earlier else request, earlier


async def _in_own_profile(request: Request, reason: str, host: Host) -> Request:
    if request.forks or request.chat:
        return request
    refusal = _("Nothing was sent. With --fork, it continues in hermes-tui's own profile.")
    await confirm(
        host, reason, _("Continue in a fork, in hermes-tui's own profile"), yes_answers=False, refusal=refusal
    )
    return replace(request, fork=request.session is not None)


async def _restore_if_only_here(archive: Archive, session: str, host: Host) -> None:
    """Offer to put a conversation back into Hermes' database, since both engines continue what is there."""
    family, appender = await asyncio.to_thread(archive.family, session), HermesAppender(archive)
    if not await asyncio.to_thread(needs_restoring, archive, family):
        return
    if await asyncio.to_thread(appender.damage):  # It goes on in a fork, in a profile of our own.
        return
    choices = [("restore", _("Restore it and continue")), ("stop", _("Cancel"))]
    text = _("Hermes no longer has this conversation. To continue it, it has to be restored to Hermes' database.")
    if await asyncio.to_thread(appender.last_id, family.conversation.tip):
        choices.insert(1, ("go", _("Continue without them")))
        text = _("The last messages of this conversation are only in the archive. Restore them to Hermes' database?")
    answer = await host.ask(Question(text, tuple(choices), with_yes="restore"))
    if answer == "restore":
        await to_completion(lambda: restore(archive, session))
        # It is open again, but in no window of Hermes.
        archive.notes.add_facts(session, last_id=await asyncio.to_thread(appender.last_id, family.conversation.tip))
    elif answer != "go":
        raise Refused(_("Nothing was sent."))


def _chat_session(archive: Archive, chat: str) -> str | None:
    """Give the conversation of a bot's chat, if Hermes' database still has it."""
    session = archive.notes.chat_session(chat)
    return archive.family(session).conversation.id if session and HermesAppender(archive).session(session) else None


def _reset_chat(archive: Archive, request: Request) -> None:
    chat = request.chat or ""
    if session := _chat_session(archive, chat):
        HermesAppender(archive).end(archive.family(session).conversation.tip, "session_reset")
        archive.notes.set_chat_session(chat, None)
    if request.only_resets and request.repeatable:  # A repeat must not end the conversation that came next.
        archive.notes.save_run(RunRecord(request.input_id, chat, chat, 0, time.time(), outcome=ONLY_RESET))
