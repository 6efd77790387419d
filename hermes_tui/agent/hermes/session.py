"""A session that Hermes holds in memory, and the work that goes on there between our prompts."""

import os
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory

from hermes_tui.agent.events import Host, Notice
from hermes_tui.agent.hermes.gateway import Gateway, Incoming, Payload, RpcError
from hermes_tui.model.records import MessageTally
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _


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
        """Hermes prefers the row's model to the profile's, and works in $HOME if the row's folder is gone."""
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
        """True a little longer than the events say: from before a turn's start until after its end."""
        sessions = await self._listed("session.active_list", "sessions")
        return any(each.get("id") == self.live_id and each.get("status") == "working" for each in sessions)

    async def subagent_goals(self) -> tuple[str, ...]:
        return tuple(str(each.get("goal") or "") for each in await self._listed("delegation.status", "active"))

    async def learn_commands(self) -> None:
        processes = await self._listed("process.list", "processes", session_id=self.live_id)
        self.commands = tuple(str(each.get("command")) for each in processes if each.get("status") == "running")

    async def learn_stored_id(self) -> None:
        """Compression may have moved the session to a new id, and old releases do not say a new session's."""
        with suppress_and_log(RpcError):
            answer = await self.gateway.call("session.title", session_id=self.live_id)
            self.stored_id = str(answer.get("session_key") or self.stored_id)
