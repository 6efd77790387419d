"""Continuing through the installed Hermes, which alone writes the turns."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import dataclass

from hermes_tui.agent.checks import foreign_endpoint, note_facts, warn_once
from hermes_tui.agent.events import Host, InputStored, Located, Notice, Question, RunEnded, StepStored
from hermes_tui.agent.hermes.gateway import Gateway, Json, RpcError
from hermes_tui.agent.hermes.locate import gateway_command
from hermes_tui.agent.hermes.turn import Turn
from hermes_tui.agent.repeats import stored_input
from hermes_tui.agent.request import Refused, Request
from hermes_tui.agent.target import Target, load_target, working_folder
from hermes_tui.archive.archive import Archive, Family
from hermes_tui.config.provider import ProfileConfig, without_password
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.notes.notes import RunRecord
from hermes_tui.store.hazards import session_hazard
from hermes_tui.store.writer import NewSession, Writer, new_session_id
from hermes_tui.text.i18n import _


@dataclass
class _Open:
    """A session that Hermes holds in memory."""

    live_id: str
    stored_id: str
    state: object = None
    """The stored rows after our last turn. Hermes would not notice if they changed."""
    model: str = ""
    told: tuple[str, str] = ("", "")


class HermesEngine:
    """One gateway with one open session, for one conversation at a time."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive = archive
        self._settings = settings
        self._gateway: Gateway | None = None
        self._starting = asyncio.Lock()
        self._open: _Open | None = None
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
            self._gateway = None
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
        gateway = await self.start()
        if family and request.forks:
            family = await asyncio.to_thread(self._fork, request, target, family)
        opened = await (self._resume(gateway, family, host) if family else self._create(gateway))
        if request.model and request.model != opened.model:
            provider = ProfileConfig(self._archive.profile.folder).provider_name()
            value = f"{request.model}{f' --provider {provider}' if provider else ''} --session"
            await gateway.call("config.set", session_id=opened.live_id, key="model", value=value)
            opened.model = request.model
        try:
            if request.action == "compress":
                result = await gateway.call("session.compress", session_id=opened.live_id)
                if result.get("status") == "aborted" or result.get("removed") == 0:
                    return RunEnded("failed", _("There is too little to compress."))
                return RunEnded("delivered", _("The conversation was compressed."))
            return await self._send(gateway, opened, request, host)
        finally:
            await self._settle(gateway, opened, host)

    async def _check(self, family: Family, host: Host) -> None:
        archive, conversation = self._archive, family.conversation
        if family.is_subagent:
            raise Refused(_("A sub-agent's session cannot be continued."))
        if hazard := await asyncio.to_thread(
            session_hazard, archive.store.database.query, archive.store.schema, conversation.chain
        ):
            raise Refused(f"{hazard.reason} " + _("Nothing was sent. A fork (--fork) can continue it safely."))
        await warn_once(archive, family, host)
        if self.session != conversation.tip:
            await self._confirm_endpoint(conversation.tip, host)

    async def _confirm_endpoint(self, session_id: str, host: Host) -> None:
        if url := foreign_endpoint(self._archive, session_id, ProfileConfig(self._archive.profile.folder)):
            text = _("Hermes would send your API key and this conversation to {url}, which the profile does not name.")
            choices = (("go", _("Send it there")), ("stop", _("Cancel")))
            if await host.ask(Question(text.format(url=without_password(url)), choices)) != "go":
                raise Refused(_("Nothing was sent to {url}.").format(url=without_password(url)))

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
        # Never with `lazy`: that runs commands without approval, and skips Hermes' repairs.
        result = await gateway.call("session.resume", session_id=tip)
        opened = self._open = _Open(result["session_id"], str(result.get("resumed") or tip))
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
        self._open = _Open(result["session_id"], str(result.get("stored_session_id") or ""))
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
        archive = self._archive

        def on_info(info: Json) -> None:
            # Hermes prefers the row's model to the profile's, and works in $HOME if the row's folder is gone.
            facts = str(info.get("model") or ""), str(info.get("cwd") or "")
            if facts != opened.told and all(facts):
                opened.told = facts
                host.emit(
                    Notice(
                        _("Hermes uses {model} and works in {folder}.").format(
                            model=facts[0], folder=os.path.normpath(facts[1])
                        )
                    )
                )

        conversation = await asyncio.to_thread(self._locate, opened, host)
        record = RunRecord(
            request.input_id, conversation, opened.stored_id, archive.store.messages.highest_id(), time.time(), "hermes"
        )
        await asyncio.to_thread(archive.notes.save_run, record)
        ended = await Turn(gateway, opened.live_id, host, on_info).run(request.text)
        if ended.outcome == "delivered" or (await asyncio.to_thread(stored_input, archive, record)) is not None:
            host.emit(InputStored())
        with suppress(UserError):
            archive.notes.save_run(record._replace(outcome=ended.outcome, reason=ended.reason))
        if ended.outcome == "failed":
            # An agent that could not start stays broken in memory, whatever is set afterwards.
            await self.release()
        return ended

    async def _settle(self, gateway: Gateway, opened: _Open, host: Host) -> None:
        with suppress(UserError):
            await self._learn_stored_id(gateway, opened)
            opened.state = await asyncio.to_thread(self._state, opened.stored_id)
            conversation = await asyncio.to_thread(self._locate, opened, host)
            note_facts(self._archive, conversation, warned=True, binding=None)
        host.emit(StepStored())
