"""Continues a conversation through the installed Hermes: starts it, opens the session, and closes both when idle."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hermes_tui.agent.confirmations import confirm, confirm_shared, open_chats
from hermes_tui.agent.events import Host, InputStored, Located, Notice, RunEnded, StepStored
from hermes_tui.agent.hermes.gateway import Gateway, launch
from hermes_tui.agent.hermes.relay import Steering
from hermes_tui.agent.hermes.run import HermesRun, RecordedPrompt
from hermes_tui.agent.hermes.session import OpenSession, store_if_lost, until_idle
from hermes_tui.agent.providers import foreign_endpoint
from hermes_tui.agent.request import Refused, Request, Target, load_target, working_folder
from hermes_tui.api.append import HermesAppender, conversation_lock
from hermes_tui.api.archive import Archive, Family
from hermes_tui.config.endpoints import without_password
from hermes_tui.config.profiles import DATABASE_NAME
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.model.records import MessageTally
from hermes_tui.model.runs import RunRecord
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.running import to_completion
from hermes_tui.text.i18n import _, sentences


@dataclass
class HermesEngine:
    """Gives each request to a `HermesInstance`, and keeps one for each conversation in which there is work."""

    archive: Archive
    settings: Settings
    on_work: Callable[[str], object]
    instances: list[HermesInstance] = field(default_factory=list)

    def holding(self, conversation: str | None) -> HermesInstance | None:
        """Find the Hermes that has a conversation open."""
        return next((each for each in self.instances if each.holds(conversation)), None)

    def _instance_for(self, conversation: str | None) -> HermesInstance:
        """Give the Hermes that has a conversation open, else one that can drop its own without ending any work."""
        self.archive.require_writable()
        if self.archive.profile.database.name != DATABASE_NAME or self.archive.profile.kind == "demo":
            raise Refused(_("Hermes can open only a profile's own state.db. Use the built-in engine."))
        if blocker := HermesAppender(self.archive).damage():
            raise Refused(blocker.reason)
        spare = (each for each in self.instances if not (each.is_running or each.has_work or each.commands))
        if instance := self.holding(conversation) or next(spare, None):
            return instance
        self.instances.append(HermesInstance(self.archive, self.settings, self.on_work))
        return self.instances[-1]

    async def warm(self, conversation: str | None) -> None:
        await self._instance_for(conversation).warm()

    async def run(self, request: Request, host: Host, earlier: RunRecord | None) -> RunEnded:
        """Run a request whose conversation is locked. With `earlier`, its input is stored already."""
        return await self._instance_for(None if request.forks else request.session).run(request, host, earlier)

    async def follow(self, request: Request, host: Host) -> RunEnded:
        """Show the work that Hermes has started by itself. Its questions cannot wait for our lock, so neither do we."""
        instance = self.holding(request.session)
        if instance is None or request.session is None:
            return RunEnded("delivered")
        lock = conversation_lock(self.archive, request.session)
        with suppress_and_log(OSError, sqlite3.Error):
            lock.acquire()
        try:
            return await instance.run(request, host, None)
        finally:
            lock.release()

    async def close(self) -> None:
        for instance in self.instances:
            with suppress_and_log(UserError):
                await instance.close()


class HermesInstance:
    """One running Hermes, with one open session at a time."""

    def __init__(self, archive: Archive, settings: Settings, on_work: Callable[[str], object]) -> None:
        """`on_work` is told of a conversation in which Hermes is at work with no run to show it."""
        self._archive = archive
        self._settings = settings
        self._on_work = on_work
        self._gateway: Gateway | None = None
        self._starting = asyncio.Lock()
        self._open: OpenSession | None = None
        self._allowed_endpoints: set[str] = set()
        self._switched = False
        self._listening: asyncio.Task[None] | None = None
        self._running = asyncio.Lock()
        self._make_way = asyncio.Event()
        self._moving_on = False

    @property
    def is_running(self) -> bool:
        return self._running.locked()

    def _has_open(self, conversation: str | None) -> bool:
        return self._open is not None and self._open.conversation == conversation

    def holds(self, conversation: str | None) -> bool:
        """Say whether it has that conversation open, and is not on its way to another."""
        return not self._moving_on and self._has_open(conversation)

    @property
    def has_work(self) -> bool:
        return self._open is not None and self._open.work.is_pending

    @property
    def commands(self) -> tuple[str, ...]:
        """The commands that it runs in the background."""
        return self._open.commands if self._open else ()

    async def _start(self) -> Gateway:
        async with self._starting:
            if self._gateway is None or not self._gateway.alive:
                await self._stop()
                self._gateway = await launch(self._archive.profile.folder, self._settings.agent)
            return self._gateway

    async def warm(self) -> None:
        """Start Hermes. That writes nothing to any session; resuming does, so it waits for the first send."""
        await self._stop_listening()
        await self._start()
        if not self.is_running:
            self._listen()

    def _listen(self) -> None:
        async def stop_when_idle(gateway: Gateway) -> None:
            with suppress_and_log(UserError):
                await until_idle(gateway, self._open, self._on_work)
            await self._stop()

        if self._gateway and not self._listening:
            self._listening = asyncio.ensure_future(stop_when_idle(self._gateway))

    async def _stop_listening(self) -> None:
        if listening := self._listening:
            listening.cancel()
            await asyncio.wait([listening])
            self._listening = None if self._listening is listening else self._listening

    async def _close_session(self) -> None:
        opened, self._open = self._open, None
        if opened and opened.pictures:
            opened.pictures.cleanup()
        if opened and opened.gateway.alive:
            with suppress_and_log(UserError):
                await opened.gateway.call("session.close", 15, session_id=opened.live_id)

    async def _stop(self) -> None:
        gateway = self._gateway
        try:
            await self._close_session()
        finally:
            self._gateway, self._switched = None, False
            if gateway:
                await gateway.close()

    async def close(self) -> None:
        await self._stop_listening()
        await self._stop()

    def _require_no_work(self) -> None:
        if self.has_work:
            raise Refused(_("Hermes is still at work in this conversation. Nothing was sent."))

    async def release(self) -> None:
        """Close the session, for another writer's sake."""
        self._require_no_work()
        await self._stop_listening()
        try:
            await self._close_session()
        finally:
            if not self.is_running:
                self._listen()

    async def make_way(self) -> None:
        """End the run as soon as it only waits for sub-agents. They go on, and the next run waits for them."""
        self._make_way.set()
        try:
            async with self._running:
                pass
        finally:
            self._make_way.clear()

    def _state(self, stored_id: str) -> MessageTally | None:
        session = HermesAppender(self._archive).session(stored_id)
        return session.activity if session else None

    async def run(self, request: Request, host: Host, earlier: RunRecord | None) -> RunEnded:
        async with self._running:
            try:
                self._moving_on = request.forks or not self._has_open(request.session)
                await self._stop_listening()
                opened = self._open if request.action == "follow" else await self._session_for(request, host)
                self._moving_on = False
                return await self._run_in(opened, request, host, earlier) if opened else RunEnded("delivered")
            finally:
                self._moving_on = False
                self._listen()

    async def _session_for(self, request: Request, host: Host) -> OpenSession:
        """Have Hermes open the request's conversation, a fork of it or a new one."""
        target = await asyncio.to_thread(load_target, self._archive, request)
        family = target.family
        if request.action == "compress":
            self._require_no_work()
        elif self._open and self.has_work:  # The lease and the new rows are those of our own Hermes.
            return self._open
        if family and not request.forks:
            await self._confirm_place(family, host)
        if self._switched and (request.forks or not family or not self._has_open(family.conversation.id)):
            await self._stop()  # 0.13 would give the switched model to every session that it opens later.
        gateway = await self._start()
        if family and request.forks:
            family = await asyncio.to_thread(self._fork, request, target, family)
        try:
            return await (self._resume(gateway, family, host) if family else self._create(gateway, target.folder))
        except asyncio.CancelledError:
            await gateway.close(gently=False)
            raise

    async def _run_in(self, opened: OpenSession, request: Request, host: Host, earlier: RunRecord | None) -> RunEnded:
        """Carry out the request, and close what a failure or a cancel has left unusable."""
        try:
            if request.model and request.model != opened.model:
                await opened.wait_for_agent()
                self._switched = True
                await opened.switch_model(request.model, ProfileConfig(self._archive.profile.folder).provider_name())
            if request.action == "compress":
                return await self._compress(opened)
            ended = await self._converse(opened, request, host, earlier)
            if ended.outcome == "cancelled" and opened.work.delegated:
                await self._stop()  # Before 0.22, an interrupt leaves the sub-agents running.
            elif ended.outcome == "failed" and not opened.work.is_pending and opened.gateway.alive:
                await opened.learn_commands()
                if not opened.commands:
                    await self._close_session()
            return ended
        except UserError:
            # An agent that could not start stays broken in memory, whatever is set afterwards.
            if request.action == "follow" or not opened.work.delegated:
                await self._close_session()
            raise
        except asyncio.CancelledError:
            # Only a turn can be interrupted. Anything else would go on after we have let go of the conversation.
            await opened.gateway.close(gently=False)
            raise
        finally:
            await self._note_state(opened, host)

    async def _compress(self, opened: OpenSession) -> RunEnded:
        result = await opened.gateway.call_when_free("session.compress", session_id=opened.live_id)
        if result.get("status") == "aborted" or result.get("removed") == 0:
            return RunEnded("failed", _("There is too little to compress."))
        try:
            await self._close_session()
        finally:
            await to_completion(partial(store_if_lost, self._archive, opened.stored_id, result.get("messages") or []))
        return RunEnded("delivered", _("The conversation was compressed."))

    async def _confirm_place(self, family: Family, host: Host) -> None:
        archive, conversation = self._archive, family.conversation
        if family.is_subagent:
            raise Refused(_("A sub-agent's session cannot be continued."))
        way_out = _("Nothing was sent. A fork (--fork) can continue it safely.")
        if blocker := await asyncio.to_thread(HermesAppender(archive).session_blocker, conversation.chain):
            raise Refused(sentences(blocker.reason, way_out))
        others = None if self._has_open(conversation.id) else open_chats(archive.profile.folder, conversation.chain)
        if others:
            raise Refused(sentences(others[0].description, way_out))
        await confirm_shared(archive, family, host)

    async def _confirm_endpoint(self, session_id: str, host: Host) -> None:
        url = foreign_endpoint(self._archive, session_id, ProfileConfig(self._archive.profile.folder))
        if url is None or url in self._allowed_endpoints:
            return
        text = _(
            "Hermes would send your API key and this conversation to {url}, which is not in the profile's settings."
        )
        shown = without_password(url)
        refusal = _("Nothing was sent to {url}.").format(url=shown)
        await confirm(host, text.format(url=shown), _("Send it there"), yes_answers=False, refusal=refusal)
        self._allowed_endpoints.add(url)

    def _fork(self, request: Request, target: Target, family: Family) -> Family:
        """Store the copy that Hermes then resumes. Its gateway can branch only from the end, and ends the parent."""
        model = request.model or ProfileConfig(self._archive.profile.folder).model
        fork = target.new_session(request.source, model, target.system_prompt or "", family.conversation.cwd)
        HermesAppender(self._archive).start(fork, target.rows)
        self._archive.notes.add_facts(fork.id, ours=True)
        return self._archive.family(fork.id)

    async def _resume(self, gateway: Gateway, family: Family, host: Host) -> OpenSession:
        tip = family.conversation.tip
        if self._open and self._open.stored_id == tip and self._open.state == await asyncio.to_thread(self._state, tip):
            return self._open
        await self._close_session()
        # Resuming alone makes Hermes contact the session's endpoint.
        for session_id in _resumable(family):
            await self._confirm_endpoint(session_id, host)
        # Never with `lazy`: that runs commands without approval, and skips Hermes' repairs.
        result = await gateway.call("session.resume", session_id=tip)
        resumed = str(result.get("resumed") or tip)
        opened = self._open = OpenSession(gateway, result["session_id"], resumed, result.get("info") or {})
        try:
            if resumed != tip:
                text = _("Hermes would continue the session {other}, and not this conversation's latest one, {tip}.")
                refusal = _("Nothing was sent. The built-in engine can continue the right one.")
                await confirm(host, text.format(other=resumed, tip=tip), yes_answers=False, refusal=refusal)
                await self._confirm_endpoint(resumed, host)
        except BaseException:
            await self._close_session()
            raise
        return opened

    async def _create(self, gateway: Gateway, folder: Path) -> OpenSession:
        await self._close_session()
        elsewhere = {} if folder == working_folder(None) else {"cwd": str(folder)}  # A chat that is carried on.
        result = await gateway.call("session.create", None, **elsewhere)
        stored_id = str(result.get("stored_session_id") or "")
        opened = self._open = OpenSession(gateway, result["session_id"], stored_id, result.get("info") or {})
        await opened.learn_stored_id()
        return opened

    def _locate(self, opened: OpenSession, host: Host) -> None:
        known = HermesAppender(self._archive).session(opened.stored_id)
        opened.conversation = self._archive.family(opened.stored_id).conversation.id if known else opened.stored_id
        host.emit(Located(self._archive.profile, opened.conversation, opened.stored_id))

    async def _converse(self, opened: OpenSession, request: Request, host: Host, earlier: RunRecord | None) -> RunEnded:
        def on_stored() -> None:
            if request.session is None:  # Only now does a new session have a row.
                self._locate(opened, host)
            host.emit(InputStored())

        await asyncio.to_thread(self._locate, opened, host)
        opened.take_info(host, opened.info)
        steering = Steering(self._archive, opened, request.follow_ups, host)
        if request.action == "follow":
            return await HermesRun(opened, host, steering, self._make_way).perform()
        prompt = RecordedPrompt(self._archive, opened, request, earlier, on_stored)
        try:
            ended = await HermesRun(opened, host, steering, self._make_way, prompt).perform()
        except UserError as error:
            prompt.record_ending(RunEnded("failed", str(error)))
            raise
        if not await prompt.is_stored() and ended.outcome == "delivered":
            host.emit(InputStored())
            host.emit(Notice(_("Hermes answered, but did not store your message in the history.")))
        prompt.record_ending(ended)
        return ended

    async def _note_state(self, opened: OpenSession, host: Host) -> None:
        """Note where the session is after a run, and what still goes on in it."""
        with suppress_and_log(UserError):
            if opened is self._open and opened.gateway.alive:
                await opened.learn_stored_id()
                await opened.learn_commands()
            else:
                self._open = None
                if HermesAppender(self._archive).session(opened.stored_id):
                    opened.stored_id = self._archive.family(opened.stored_id).conversation.tip
            opened.state = await asyncio.to_thread(self._state, opened.stored_id)
            await asyncio.to_thread(self._locate, opened, host)
            self._archive.notes.add_facts(opened.conversation, warned=True, binding=None)
        host.emit(StepStored())


def _resumable(family: Family) -> list[str]:
    """List the tip and the unmarked sessions below it, which Hermes may take for its continuation."""
    found, lineage = [family.conversation.tip], family.lineage
    for parent in found:
        children = (lineage.sessions[child] for child in lineage.children.get(parent, ()))
        found.extend(child.id for child in children if not (child.delegate_from or child.branched_from))
    return found
