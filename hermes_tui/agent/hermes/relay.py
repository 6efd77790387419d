"""Hermes' events, turned into ours."""

import time
from collections.abc import Awaitable, Callable

from hermes_tui.agent.events import (
    Host,
    Notice,
    Progress,
    ReasoningDelta,
    RunEnded,
    StepStored,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from hermes_tui.agent.hermes.gateway import Gateway, Incoming, Payload, RpcError, as_object
from hermes_tui.agent.hermes.locate import HermesUnavailable
from hermes_tui.agent.hermes.questions import Questions
from hermes_tui.agent.hermes.session import OpenSession
from hermes_tui.agent.hermes.steering import STEER, Steering
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

_PING_SECONDS = 20


def start_failure(gateway: Gateway, reason: object) -> HermesUnavailable:
    message = _("Hermes could not start this session, for which it uses the stored model and provider: {reason}")
    return HermesUnavailable(message.format(reason=gateway.printable(reason)))


class Relay:
    """Shows the host every turn, whoever started it. `is_stored` tells whether the turn has reached the disk."""

    def __init__(
        self, session: OpenSession, host: Host, is_stored: Callable[[], Awaitable[bool]], steering: Steering
    ) -> None:
        self._steering = steering
        self._session = session
        self._gateway = session.gateway
        self._work = session.work
        self._host = host
        self._is_stored = is_stored
        self.questions = Questions(session.gateway, session.live_id, host)
        self.ending: RunEnded | None = None
        """Of the latest turn that has ended."""
        self.expects_our_turn = False
        self.command_since: float | None = None
        """When the command began that Hermes is running now."""
        self._running_tools = 0
        self._streamed = ""
        self.heard_at = self._pinged_at = time.monotonic()

    async def step(self) -> None:
        """Pass on one message, or sit out a short silence. Raises if Hermes has died or hangs."""
        gateway, ping_seconds = self._gateway, min(_PING_SECONDS, self._gateway.patience)
        if self._running_tools and not gateway.has_unread:
            self._steering.offer()
        message, now = await gateway.receive(), time.monotonic()
        if message:
            self.heard_at = self._pinged_at = now
            await self._handle(message)
            return
        if self._running_tools or self.questions.waiting or self._work.delegated:
            # A long command or an open question is silent too. The ping tells whether Hermes itself is there.
            gateway.note_descendants()
            self.heard_at = now
        if now - self.heard_at >= gateway.patience:
            raise await gateway.failure(hung=True)
        if now - self._pinged_at >= ping_seconds:
            self._pinged_at = now
            with suppress_and_log(RpcError):
                await gateway.call("ping", ping_seconds)

    async def _handle(self, message: Incoming) -> None:
        if message.request_id is not None:
            self.questions.on_request(message)
        elif message.kind == STEER:
            self._steering.on_answer(message.payload)
        elif self._session.owns(message):
            self.questions.on_event(message.kind, message.payload)
            await self._on_event(message.kind, message.payload)

    async def _on_event(self, kind: str, payload: Payload) -> None:
        text, work = str(payload.get("text") or ""), self._work
        match kind:
            case "session.info":
                self._session.take_info(self._host, payload)
            case "message.start" if not work.in_turn:  # Hermes announces its own turns twice.
                self._on_start()
            case "message.delta":
                self._streamed += text
                self._host.emit(TextDelta(text))
            case "reasoning.delta":
                self._host.emit(ReasoningDelta(text))
            case "tool.generating" if work.in_turn and not self._gateway.has_unread:
                self._steering.offer()  # A quick tool may be done before we hear of its start.
            case "tool.start":
                await self._on_tool_start(payload)
            case "tool.complete":
                self._on_tool_complete(payload)
            case "subagent.tool" if not work.in_turn:
                doing = _("Sub-agent: {tool} {about}").format(tool=payload.get("tool_name") or "", about=text)
                self._host.emit(Progress(doing))
            case "status.update" if payload.get("kind") in ("process", "goal", "loop"):
                work.may_go_on = True
            case "status.update" if payload.get("kind") in ("lifecycle", "compacting"):
                self._host.emit(Progress(self._gateway.printable(text)))
            case "error" if not (work.in_turn or self.ending):
                raise start_failure(self._gateway, payload.get("message"))
            case "error":
                await self._end_turn(self._failed(payload.get("message")))
            case "message.complete" if work.in_turn:
                if as_object(payload.get("usage")).get("active_subagents"):
                    work.delegated = work.result_due = True
                await self._end_turn(self._ending_of(payload, text))

    def _on_start(self) -> None:
        self._work.in_turn = True
        if self.ending and self.ending.outcome == "failed":
            self._host.emit(Notice(self.ending.reason))  # The run's own ending will be this turn's.
        if self.expects_our_turn:
            self.expects_our_turn = False
        else:
            self._work.result_due = False
            self._host.emit(Progress(_("Hermes has started a turn of its own.")))

    async def _on_tool_start(self, payload: Payload) -> None:
        streamed, self._streamed = self._streamed, ""
        self._running_tools += 1
        if payload.get("name") == "terminal":
            self.command_since = time.monotonic()
        if await self._is_stored():
            self._host.emit(StepStored())
        elif streamed:  # Old releases store a turn only at its end, so what was streamed has to stay on show.
            self._host.emit(TextDelta("\n\n"))
        self._host.emit(ToolStarted(str(payload.get("name")), str(payload.get("context") or "")))

    def _on_tool_complete(self, payload: Payload) -> None:
        name, result = str(payload.get("name")), as_object(payload.get("result"))
        self._running_tools = max(0, self._running_tools - 1)
        if result.get("status") == "dispatched" and "delegation_id" in result:
            self._work.delegated = self._work.result_due = True
        if name == "terminal" or not self._running_tools:
            self.command_since = None
            self._withdraw_stale_questions()
        self._steering.on_tool_result()
        self._host.emit(ToolFinished(name))

    def _withdraw_stale_questions(self) -> None:
        """In older releases one that timed out has no event, and a late "yes" would go to the next command."""
        if not self._work.delegated:  # Otherwise it may be a sub-agent's.
            self.questions.withdraw_all()

    async def _end_turn(self, ending: RunEnded) -> None:
        self._work.in_turn, self.ending = False, ending
        self._running_tools, self._streamed = 0, ""
        self._steering.on_turn_end()
        self._withdraw_stale_questions()
        await self._is_stored()
        self._host.emit(StepStored())

    def _ending_of(self, payload: Payload, text: str) -> RunEnded:
        status = payload.get("status", "complete")
        if status == "interrupted":
            return RunEnded("cancelled", _("Hermes interrupted the turn."))
        if status != "complete" or not (text or self._streamed):
            return self._failed(payload.get("error") or text or _("The model gave an empty reply."))
        if not self._streamed:
            self._host.emit(TextDelta(text))
        return RunEnded("delivered", reply=text or self._streamed)

    def _failed(self, reason: object) -> RunEnded:
        return RunEnded("failed", _("Hermes failed: {reason}").format(reason=self._gateway.printable(reason)))
