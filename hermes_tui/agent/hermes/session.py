"""A session that Hermes has open: its work, its model, listening between runs, and keeping its compressed history."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory

from hermes_tui.agent.events import Host, Notice
from hermes_tui.agent.hermes.gateway import Gateway, Incoming, Payload, RpcError
from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive
from hermes_tui.model.records import MessageTally, Row
from hermes_tui.model.runs import Position
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

# Even an idle gateway has state.db open, which makes `hermes sessions optimize` refuse.
IDLE_SECONDS = 60.0
_REMIND_SECONDS, _AGENT_START_SECONDS = 1, 60


@dataclass
class Work:
    """What Hermes has under way. It outlasts a run."""

    in_turn: bool = False
    delegated: bool = False
    """Sub-agents were sent off, and have not been seen to be done. Closing the session would kill them."""
    result_due: bool = False
    """A sub-agent's result is bound to start a turn."""
    may_go_on: bool = False
    """Hermes has hinted at a turn of its own."""

    @property
    def is_pending(self) -> bool:
        return self.in_turn or self.delegated or self.may_go_on


@dataclass
class OpenSession:
    gateway: Gateway
    live_id: str
    stored_id: str
    info: Payload
    conversation: str = ""
    state: MessageTally | None = None
    """The stored rows after our last turn. Older releases would not notice if they changed."""
    model: str = ""
    told: tuple[str, str] = ("", "")
    work: Work = field(default_factory=Work)
    commands: tuple[str, ...] = ()
    """The background commands that were running when we last asked. They end with Hermes."""
    pictures: TemporaryDirectory[str] | None = None
    """Attached pictures that have no file of their own. Hermes may look at one again in a later turn."""

    def owns(self, message: Incoming) -> bool:
        return message.session in (self.live_id, "", None)

    def take_info(self, host: Host, info: Payload) -> None:
        """Tell the user the model and folder: Hermes prefers the row's model, and uses $HOME if its folder is gone."""
        self.info = info
        model, folder = facts = str(info.get("model") or ""), str(info.get("cwd") or "")
        if model and folder and facts != self.told and not info.get("lazy"):
            self.told = facts
            message = _("Hermes uses {model} and works in {folder}.")
            host.emit(Notice(message.format(model=model, folder=os.path.normpath(folder))))

    async def _listed(self, method: str, key: str, **params: str) -> list[Payload]:
        with suppress_and_log(RpcError):  # Releases that lack the method also lack what it lists.
            return list((await self.gateway.call(method, None, **params)).get(key) or ())
        return []

    async def is_working(self) -> bool:
        """Ask whether a turn is on. That holds from before its first event until after its last."""
        sessions = await self._listed("session.active_list", "sessions")
        return any(each.get("id") == self.live_id and each.get("status") == "working" for each in sessions)

    async def subagent_goals(self) -> tuple[str, ...]:
        return tuple(str(each.get("goal") or "") for each in await self._listed("delegation.status", "active"))

    async def learn_commands(self) -> None:
        processes = await self._listed("process.list", "processes", session_id=self.live_id)
        self.commands = tuple(str(each.get("command")) for each in processes if each.get("status") == "running")

    async def learn_stored_id(self) -> None:
        """Ask for the session's id in the database. Compression changes it, and old releases do not say a new one's."""
        with suppress_and_log(RpcError):
            answer = await self.gateway.call("session.title", session_id=self.live_id)
            self.stored_id = str(answer.get("session_key") or self.stored_id)

    async def wait_for_agent(self) -> None:
        """Wait until the session's agent has started. A switch of model on a broken one garbles its provider."""
        with suppress_and_log(TimeoutError):
            async with asyncio.timeout(min(_AGENT_START_SECONDS, self.gateway.timeout)):
                while self.info.get("lazy"):
                    if (message := await self.gateway.receive()) is None or message.session != self.live_id:
                        continue
                    if message.kind == "error":
                        raise self.gateway.start_failure(message.payload.get("message"))
                    if needs_a_host(message):  # An automatic continuation, so the agent is up.
                        self.gateway.put_back(message)
                        break
                    if message.kind == "session.info":
                        self.info = message.payload

    async def switch_model(self, model: str, provider: str) -> None:
        """Switch the session's model, never the profile's. A flag is left out only if Hermes rejects it, like 0.13."""
        self.gateway.discard("session.info")  # It tells of the old model.
        flags = {"Unknown provider 'custom'": f"--provider {provider}"} if provider else {}
        flags["cannot contain spaces"] = "--session"
        while True:
            try:
                value = " ".join([model, *flags.values()])
                await self.gateway.call_when_free("config.set", session_id=self.live_id, key="model", value=value)
                break
            except RpcError as error:
                if (complaint := next((each for each in flags if each in str(error)), None)) is None or " " in model:
                    raise
                del flags[complaint]
        self.model, self.info = model, self.info | {"model": model}


def needs_a_host(message: Incoming) -> bool:
    return message.request_id is not None or message.kind == "message.start" or message.kind.endswith(".request")


async def until_idle(gateway: Gateway, session: OpenSession | None, on_work: Callable[[str], object]) -> None:
    """Listen until Hermes is no longer needed. `on_work` gets the conversation until a run follows the work."""
    deadline = time.monotonic() + IDLE_SECONDS
    while True:
        if session and session.work.is_pending:
            on_work(session.conversation)
            await asyncio.sleep(_REMIND_SECONDS)
        elif (message := await gateway.receive()) and session and needs_a_host(message):
            gateway.put_back(message)
            session.work.may_go_on = True
        elif time.monotonic() >= deadline and not gateway.has_unread:
            if not (session and session.commands):
                return
            # One more round after the last command has ended: that may start a turn.
            await session.learn_commands()
            deadline = time.monotonic() + IDLE_SECONDS


def _compressed_row(message: Payload) -> Row:
    content, calls = message.get("content"), message.get("tool_calls")
    return Row(
        0,
        message["role"],
        content if content is None or isinstance(content, str) else "\0json:" + json.dumps(content),
        tool_calls=json.dumps(calls) if calls else None,
        tool_call_id=message.get("tool_call_id"),
        tool_name=message.get("tool_name") or message.get("name"),
        reasoning=message.get("reasoning"),
        reasoning_content=message.get("reasoning_content"),
        finish_reason=message.get("finish_reason"),
    )


def store_if_lost(archive: Archive, session_id: str, history: list[Payload]) -> None:
    """Store the history that a compression left, if Hermes has not. It must have closed the session.

    The gateways of 0.13 to 0.17 start an empty child session and keep the shortened history in memory only. The next
    resume would then have no context at all.
    """
    appender = HermesAppender(archive)
    seen, chain = appender.highest_id(), archive.family(session_id).conversation.chain
    if not appender.live_rows(chain[-1]):
        rows = [_compressed_row(message) for message in history if message.get("role") in ("user", "assistant", "tool")]
        appender.append(Position(chain, 0, seen), rows)
