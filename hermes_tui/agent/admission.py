"""Before either engine gets a request: its conversation is found and locked, and a repeat is recognised."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import replace

from hermes_tui.agent.events import Host, Notice, Question, RunEnded, TextDelta
from hermes_tui.agent.repeats import ONLY_RESET, earlier_ending, earlier_run, place_of, run_key
from hermes_tui.agent.request import Refused, Request
from hermes_tui.agent.threads import to_completion
from hermes_tui.api.append import Appender, conversation_lock
from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.trash import needs_restoring, restore
from hermes_tui.config.profiles import own_profile
from hermes_tui.model.runs import RunRecord
from hermes_tui.system.folders import cannot_write
from hermes_tui.text.i18n import _, sentences

_LOCK_WAIT_SECONDS = 300


async def away_from_damage(archive: Archive, request: Request, host: Host) -> Request | None:
    """Neither engine writes to a damaged file. If this is one, the request that forks into a profile of our own."""
    if not (hazard := await asyncio.to_thread(Appender(archive).damage)):
        return None
    if request.forks or request.chat:
        return request
    choices = (("own", _("Continue in a fork, in a profile of our own")), ("stop", _("Cancel")))
    if await host.ask(Question(hazard.reason, choices)) != "own":
        raise Refused(_("Nothing was sent. With --fork it continues in a profile of our own."))
    return replace(request, fork=request.session is not None)


async def admit(
    archive: Archive, request: Request, host: Host, locks: ExitStack, confirm: Callable[[Request], Awaitable[None]]
) -> tuple[Request, RunRecord | None] | RunEnded:
    """The request, now naming its conversation, and the run that has stored its input already; or else its ending.

    `confirm` may refuse a new input, before a chat is reset or a conversation is restored for it.
    """
    if request.chat:
        await _lock(archive, f"chat {request.chat}", host, locks)
    elif request.session is None and request.repeatable:  # There is no conversation to lock yet.
        await _lock(archive, f"input {request.input_id}", host, locks)
    family = await asyncio.to_thread(archive.family, request.session) if request.session else None
    session = held = family.conversation.id if family else None
    if held:
        await _lock(archive, held, host, locks)
    earlier = await asyncio.to_thread(_earlier, archive, request, family)
    if isinstance(earlier, RunRecord):
        session = await asyncio.to_thread(_conversation_of, archive, earlier)
        if session and session != held:  # In its fork the run may be going on still, so we look again under the lock.
            await _lock(archive, session, host, locks)
            held, earlier = session, await asyncio.to_thread(_earlier, archive, request, family)
    if isinstance(earlier, RunEnded):
        host.emit(TextDelta(earlier.reply))
        return earlier
    request = replace(request, input_id=run_key(request, family))
    if earlier:
        request = replace(request, fork=False, fork_after=None, fork_before=None)
    elif chat := request.chat:
        session = await asyncio.to_thread(_open_chat, archive, chat)
        await confirm(replace(request, session=None if request.reset else session))
        if request.reset:
            await to_completion(lambda: _reset_chat(archive, chat, request))
            session = None
        if request.only_resets:
            return RunEnded("delivered", _("The chat was reset."))
    else:
        await confirm(request)
    if session != held:
        session = session and (await asyncio.to_thread(archive.family, session)).conversation.id
    if session and session != held:
        await _lock(archive, session, host, locks)
    if session:
        await _restore_if_kept(archive, session, host)
    return replace(request, session=session), earlier


def _earlier(archive: Archive, request: Request, family: Family | None) -> RunEnded | RunRecord | None:
    record = earlier_run(archive, request, family)
    return earlier_ending(archive, record, request) if record else None


def _conversation_of(archive: Archive, record: RunRecord) -> str | None:
    place = place_of(archive, record)
    return place and archive.family(place).conversation.id


async def _restore_if_kept(archive: Archive, session: str, host: Host) -> None:
    """Both engines continue what is in Hermes' database, so a conversation that is only kept goes back there first."""
    family = await asyncio.to_thread(archive.family, session)
    if not await asyncio.to_thread(needs_restoring, archive, family):
        return
    if await asyncio.to_thread(Appender(archive).damage):  # It goes on in a fork, in a profile of our own.
        return
    choices = [("restore", _("Restore it and continue")), ("stop", _("Cancel"))]
    text = _("Hermes no longer has this conversation. To continue it, it is restored to Hermes' database.")
    if await asyncio.to_thread(Appender(archive).last_id, family.conversation.tip):
        choices.insert(1, ("go", _("Continue without them")))
        text = _("The last messages of this conversation are only in the archive. Restore them to Hermes' database?")
    answer = await host.ask(Question(text, tuple(choices), with_yes="restore"))
    if answer == "restore":
        await to_completion(lambda: restore(archive, session))
        # It is open again, but in no window of Hermes.
        last_id = await asyncio.to_thread(Appender(archive).last_id, family.conversation.tip)
        archive.notes.add_facts(family.conversation.id, last_id=last_id)
    elif answer != "go":
        raise Refused(_("Nothing was sent."))


async def _lock(archive: Archive, name: str, host: Host, locks: ExitStack) -> None:
    """Turns of one conversation never interleave: the second waits."""
    lock, deadline = conversation_lock(archive, name), time.monotonic() + _LOCK_WAIT_SECONDS
    try:
        if not lock.acquire():
            host.emit(Notice(_("Waiting: another turn is running in this conversation.")))
            while not lock.acquire():
                if time.monotonic() > deadline:
                    raise Refused(_("Another turn is still running in this conversation."))
                await asyncio.sleep(0.1)
    except (OSError, sqlite3.Error) as error:
        raise cannot_write(archive.notes.file.path.parent, error) from error
    locks.callback(lock.release)


def chat_session(archive: Archive, chat: str) -> str | None:
    session = archive.notes.chat_session(chat)
    return session if session and Appender(archive).session(session) else None


def _open_chat(archive: Archive, chat: str) -> str | None:
    if hazard := Appender(archive).hazard():  # A fork for each message would give the chat no memory.
        advice = _("Keep chats in a profile of our own: -p {name}").format(name=own_profile().name)
        raise Refused(sentences(hazard.reason, advice))
    return chat_session(archive, chat)


def _reset_chat(archive: Archive, chat: str, request: Request) -> None:
    if session := chat_session(archive, chat):
        Appender(archive).end(archive.family(session).conversation.tip, "session_reset")
        archive.notes.set_chat_session(chat, None)
    if request.only_resets and request.repeatable:  # A repeat must not end the conversation that came next.
        archive.notes.save_run(RunRecord(request.input_id, chat, chat, 0, time.time(), outcome=ONLY_RESET))
