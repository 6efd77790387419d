"""Continuing through the installed Hermes, which writes the turns itself."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from hermes_tui.agent.checks import foreign_endpoint, note_facts, warn_once
from hermes_tui.agent.events import Host, InputStored, Located, Notice, Question, RunEnded, StepStored
from hermes_tui.agent.hermes.compressed import store_if_lost
from hermes_tui.agent.hermes.gateway import Gateway, Json, RpcError
from hermes_tui.agent.hermes.locate import gateway_command
from hermes_tui.agent.hermes.switching import switch_model, wait_for_agent
from hermes_tui.agent.hermes.turn import Turn
from hermes_tui.agent.repeats import stored_input
from hermes_tui.agent.request import Refused, Request
from hermes_tui.agent.target import Target, load_target, working_folder
from hermes_tui.agent.threads import to_completion
from hermes_tui.archive.archive import Archive, Family
from hermes_tui.config.provider import ProfileConfig, without_password
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.notes.notes import RunRecord
from hermes_tui.store.hazards import session_hazard
from hermes_tui.store.writer import NewSession, Writer, new_session_id
from hermes_tui.text.i18n import _, sentences


@dataclass
class _Open:
    """A session that Hermes holds in memory."""

    live_id: str
    stored_id: str
    info: Json
    state: object = None
    """The stored rows after our last turn. Hermes would not notice if they changed."""
    model: str = ""
    told: tuple[str, str] = ("", "")

    def take_info(self, host: Host, info: Json) -> None:
        """Hermes prefers the row's model to the profile's, and works in $HOME if the row's folder is gone."""
        self.info = info
        model, folder = facts = str(info.get("model") or ""), str(info.get("cwd") or "")
        if model and folder and facts != self.told and not info.get("lazy"):
            self.told = facts
            message = _("Hermes uses {model} and works in {folder}.")
            host.emit(Notice(message.format(model=model, folder=os.path.normpath(folder))))


def _resumable(family: Family) -> list[str]:
    """The tip, and the unmarked sessions below it, which Hermes may take for its continuation."""
    found, lineage = [family.conversation.tip], family.lineage
    for parent in found:
        children = (lineage.sessions[child] for child in lineage.children.get(parent, ()))
        found.extend(child.id for child in children if not (child.delegate_from or child.branched_from))
    return found


class HermesEngine:
    """One gateway with one open session, for one conversation at a time."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive = archive
        self._settings = settings
        self._gateway: Gateway | None = None
        self._starting = asyncio.Lock()
        self._open: _Open | None = None
        self._allowed_endpoints: set[str] = set()
        self._switched = False
        self.busy = False

    @property
    def session(self) -> str | None:
        return self._open.stored_id if self._open else None

    async def start(self) -> Gateway:
        """Starting writes nothing to any session; resuming does, so that waits for the first send."""
        async with self._starting:
            if self._gateway is None or not self._gateway.alive:
                await self.close()
                home, agent = self._archive.profile.folder, self._settings.agent
                command = await asyncio.to_thread(gateway_command, home, agent.hermes_python)
                self._gateway = await Gateway.start(command, home, working_folder(None), agent.hermes_timeout or 1)
            return self._gateway

    async def release(self) -> None:
        opened, self._open = self._open, None
        if opened and self._gateway and self._gateway.alive:
            with suppress(UserError):
                await self._gateway.call("session.close", 15, session_id=opened.live_id)

    async def close(self) -> None:
        gateway = self._gateway
        try:
            await self.release()
        finally:
            self._gateway, self._switched = None, False
            if gateway:
                await gateway.close()

    def _state(self, stored_id: str) -> object:
        self._archive.store.refresh()
        return [session.activity for session in self._archive.store.sessions.by_id([stored_id])]

    async def run(self, request: Request, host: Host) -> RunEnded:
        """The caller holds the conversation's lock."""
        target = await asyncio.to_thread(load_target, self._archive, request)
        family = target.family
        if family and not request.forks:
            await self._check(family, host)
        if self._switched and (request.forks or not family or family.conversation.tip != self.session):
            await self.close()  # 0.13 would give the switched model to every session that it opens later.
        gateway = await self.start()
        if family and request.forks:
            family = await asyncio.to_thread(self._fork, request, target, family)
        opened = None
        try:
            opened = await (self._resume(gateway, family, host) if family else self._create(gateway))
            return await self._perform(gateway, opened, request, host)
        except asyncio.CancelledError:
            # Only a turn can be interrupted. Anything else would go on after we have let go of the conversation.
            await gateway.close(gently=False)
            raise
        finally:
            if opened:
                await self._settle(gateway, opened, host)

    async def _perform(self, gateway: Gateway, opened: _Open, request: Request, host: Host) -> RunEnded:
        try:
            if request.model and request.model != opened.model:
                await self._switch_model(gateway, opened, request.model)
            if request.action != "compress":
                return await self._send(gateway, opened, request, host)
            result = await gateway.call_when_free("session.compress", session_id=opened.live_id)
        except UserError:
            await self.release()  # An agent that could not start stays broken in memory, whatever is set afterwards.
            raise
        if result.get("status") == "aborted" or result.get("removed") == 0:
            return RunEnded("failed", _("There is too little to compress."))
        try:
            await self.release()
        finally:
            await to_completion(partial(store_if_lost, self._archive, opened.stored_id, result.get("messages") or []))
        return RunEnded("delivered", _("The conversation was compressed."))

    async def _switch_model(self, gateway: Gateway, opened: _Open, model: str) -> None:
        info = await wait_for_agent(gateway, opened.live_id, opened.info)
        self._switched = True
        await switch_model(gateway, opened.live_id, model, ProfileConfig(self._archive.profile.folder).provider_name())
        opened.model, opened.info = model, info | {"model": model}

    async def _check(self, family: Family, host: Host) -> None:
        archive, conversation = self._archive, family.conversation
        if family.is_subagent:
            raise Refused(_("A sub-agent's session cannot be continued."))
        store = archive.store
        if hazard := await asyncio.to_thread(session_hazard, store.database.query, store.schema, conversation.chain):
            raise Refused(sentences(hazard.reason, _("Nothing was sent. A fork (--fork) can continue it safely.")))
        await warn_once(archive, family, host)

    async def _confirm_endpoint(self, session_id: str, host: Host) -> None:
        url = foreign_endpoint(self._archive, session_id, ProfileConfig(self._archive.profile.folder))
        if url is None or url in self._allowed_endpoints:
            return
        text = _("Hermes would send your API key and this conversation to {url}, which the profile does not name.")
        choices = (("go", _("Send it there")), ("stop", _("Cancel")))
        if await host.ask(Question(text.format(url=without_password(url)), choices)) != "go":
            raise Refused(_("Nothing was sent to {url}.").format(url=without_password(url)))
        self._allowed_endpoints.add(url)

    def _fork(self, request: Request, target: Target, family: Family) -> Family:
        """The gateway can branch only from its end, and ends the parent; so we store the copy that it resumes."""
        conversation = family.conversation
        model = request.model or ProfileConfig(self._archive.profile.folder).model
        fork = NewSession(
            new_session_id(),
            request.source,
            model,
            target.system_prompt or "",
            conversation.cwd,
            conversation.title,
            conversation.tip,
        )
        Writer(self._archive.store).start(fork, target.rows)
        note_facts(self._archive, fork.id, ours=True)
        return self._archive.family(fork.id)

    async def _resume(self, gateway: Gateway, family: Family, host: Host) -> _Open:
        tip = family.conversation.tip
        if self._open and self._open.stored_id == tip and self._open.state == await asyncio.to_thread(self._state, tip):
            return self._open
        await self.release()
        # Resuming alone makes Hermes contact the session's endpoint.
        for session_id in _resumable(family):
            await self._confirm_endpoint(session_id, host)
        # Never with `lazy`: that runs commands without approval, and skips Hermes' repairs.
        result = await gateway.call("session.resume", session_id=tip)
        opened = self._open = _Open(result["session_id"], str(result.get("resumed") or tip), result.get("info") or {})
        try:
            if opened.stored_id != tip:
                text = _("Hermes would continue the session {other}, not this conversation's tip, {tip}.").format(
                    other=opened.stored_id, tip=tip
                )
                if await host.ask(Question(text, (("go", _("Continue")), ("stop", _("Cancel"))))) != "go":
                    raise Refused(_("Nothing was sent. The built-in engine can continue the tip."))
                await self._confirm_endpoint(opened.stored_id, host)
        except BaseException:
            await self.release()
            raise
        return opened

    async def _create(self, gateway: Gateway) -> _Open:
        await self.release()
        result = await gateway.call("session.create")
        self._open = _Open(result["session_id"], str(result.get("stored_session_id") or ""), result.get("info") or {})
        await self._learn_stored_id(gateway, self._open)
        return self._open

    async def _learn_stored_id(self, gateway: Gateway, opened: _Open) -> None:
        """Compression may have moved the session to a new id, and old releases do not say a new session's."""
        if gateway.alive:
            with suppress(RpcError):
                answer = await gateway.call("session.title", session_id=opened.live_id)
                opened.stored_id = str(answer.get("session_key") or opened.stored_id)

    def _locate(self, opened: _Open, host: Host) -> str:
        known = self._archive.store.sessions.by_id([opened.stored_id])
        conversation = self._archive.family(opened.stored_id).conversation.id if known else opened.stored_id
        host.emit(Located(self._archive.profile, conversation, opened.stored_id))
        return conversation

    async def _send(self, gateway: Gateway, opened: _Open, request: Request, host: Host) -> RunEnded:
        archive, announced = self._archive, False
        conversation = await asyncio.to_thread(self._locate, opened, host)
        after_id = archive.store.messages.highest_id()
        record = RunRecord(request.input_id, conversation, opened.stored_id, after_id, time.time(), "hermes")
        await asyncio.to_thread(archive.notes.save_run, record)

        async def is_stored() -> bool:
            nonlocal announced
            if not announced and await asyncio.to_thread(stored_input, archive, record) is not None:
                announced = True
                if request.session is None:  # Only now does a new session have a row.
                    await asyncio.to_thread(self._locate, opened, host)
                host.emit(InputStored())
            return announced

        opened.take_info(host, opened.info)
        turn = Turn(gateway, opened.live_id, host, partial(opened.take_info, host), is_stored)
        try:
            ended = await turn.run(request.text)
        except UserError as error:
            self._record_ending(record, RunEnded("failed", str(error)))
            raise
        if not await is_stored() and ended.outcome == "delivered":
            host.emit(InputStored())
            host.emit(Notice(_("Hermes answered, but did not store your message in the history.")))
        self._record_ending(record, ended)
        if ended.outcome == "failed":
            await self.release()
        return ended

    def _record_ending(self, record: RunRecord, ended: RunEnded) -> None:
        with suppress(UserError):
            self._archive.notes.save_run(record._replace(outcome=ended.outcome, reason=ended.reason))

    async def _settle(self, gateway: Gateway, opened: _Open, host: Host) -> None:
        with suppress(UserError):
            await self._learn_stored_id(gateway, opened)
            if opened is not self._open and self._archive.store.sessions.by_id([opened.stored_id]):
                opened.stored_id = self._archive.family(opened.stored_id).conversation.tip
            opened.state = await asyncio.to_thread(self._state, opened.stored_id)
            conversation = await asyncio.to_thread(self._locate, opened, host)
            note_facts(self._archive, conversation, warned=True, binding=None)
        host.emit(StepStored())
