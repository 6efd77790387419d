"""One run in Hermes: submits our prompt, turns Hermes' events into ours, and waits for the turns that follow."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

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
    Waiting,
)
from hermes_tui.agent.hermes.gateway import Incoming, Payload, RpcError, retry_while_busy
from hermes_tui.agent.hermes.prompt import STEER, RecordedPrompt, Steering
from hermes_tui.agent.hermes.questions import Questions
from hermes_tui.agent.hermes.session import OpenSession
from hermes_tui.config.files import table
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _

_PING_SECONDS = 20


@dataclass
class Relay:
    """Shows the host every turn, whoever started it. `is_stored` tells whether the turn has reached the disk."""

    session: OpenSession
    host: Host
    is_stored: Callable[[], Awaitable[bool]]
    steering: Steering
    questions: Questions
    ending: RunEnded | None = None
    """Of the latest turn that has ended."""
    expects_our_turn: bool = False
    command_since: float | None = None
    """When the command began that Hermes is running now."""
    _running_tools: int = 0
    _streamed: str = ""
    _heard_at: float = field(default_factory=time.monotonic)
    _pinged_at: float = field(default_factory=time.monotonic)

    async def step(self) -> None:
        """Pass on one message, or sit out a short silence. Raises if Hermes has died or hangs."""
        gateway = self.session.gateway
        ping_seconds = min(_PING_SECONDS, gateway.timeout)
        if self._running_tools and not gateway.has_unread:
            self.steering.offer()
        message, now = await gateway.receive(), time.monotonic()
        if message:
            self._heard_at = self._pinged_at = now
            await self._handle(message)
            return
        if self._running_tools or self.questions.waiting or self.session.work.delegated:
            # A long command or an open question is silent too. The ping tells whether Hermes itself is there.
            gateway.note_descendants()
            self._heard_at = now
        if now - self._heard_at >= gateway.timeout:
            raise await gateway.failure(hung=True)
        if now - self._pinged_at >= ping_seconds:
            self._pinged_at = now
            with suppress_and_log(RpcError):
                await gateway.call("ping", ping_seconds)

    async def _handle(self, message: Incoming) -> None:
        if message.request_id is not None:
            self.questions.on_request(message)
        elif message.kind == STEER:
            self.steering.on_answer(message.payload)
        elif self.session.owns(message):
            self.questions.on_event(message.kind, message.payload)
            await self._on_event(message.kind, message.payload)

    async def _on_event(self, kind: str, payload: Payload) -> None:
        text, work = str(payload.get("text") or ""), self.session.work
        match kind:
            case "session.info":
                self.session.take_info(self.host, payload)
            case "message.start" if not work.in_turn:  # Hermes announces its own turns twice.
                self._on_start()
            case "message.delta":
                self._streamed += text
                self.host.emit(TextDelta(text))
            case "reasoning.delta":
                self.host.emit(ReasoningDelta(text))
            case "tool.generating" if work.in_turn and not self.session.gateway.has_unread:
                self.steering.offer()  # A quick tool may be done before we hear of its start.
            case "tool.start":
                await self._on_tool_start(payload)
            case "tool.complete":
                self._on_tool_complete(payload)
            case "subagent.tool" if not work.in_turn:
                doing = _("Sub-agent: {tool} {about}").format(tool=payload.get("tool_name") or "", about=text)
                self.host.emit(Progress(doing))
            case "status.update" if payload.get("kind") in ("process", "goal", "loop"):
                work.may_go_on = True
            case "status.update" if payload.get("kind") in ("lifecycle", "compacting"):
                self.host.emit(Progress(self.session.gateway.printable(text)))
            case "error" if not (work.in_turn or self.ending):
                raise self.session.gateway.start_failure(payload.get("message"))
            case "error":
                await self._end_turn(self._failed(payload.get("message")))
            case "message.complete" if work.in_turn:
                if table(payload.get("usage")).get("active_subagents"):
                    work.delegated = work.result_due = True
                await self._end_turn(self._ending_of(payload, text))

    def _on_start(self) -> None:
        self.session.work.in_turn = True
        if self.ending and self.ending.outcome == "failed":
            self.host.emit(Notice(self.ending.reason))  # The run's own ending will be this turn's.
        if self.expects_our_turn:
            self.expects_our_turn = False
        else:
            self.session.work.result_due = False
            self.host.emit(Progress(_("Hermes has gone on by itself.")))

    async def _on_tool_start(self, payload: Payload) -> None:
        streamed, self._streamed = self._streamed, ""
        self._running_tools += 1
        if payload.get("name") == "terminal":
            self.command_since = time.monotonic()
        if await self.is_stored():
            self.host.emit(StepStored())
        elif streamed:  # Old releases store a turn only at its end, so what was streamed has to stay on show.
            self.host.emit(TextDelta("\n\n"))
        self.host.emit(ToolStarted(str(payload.get("name")), str(payload.get("context") or "")))

    def _on_tool_complete(self, payload: Payload) -> None:
        name, result = str(payload.get("name")), table(payload.get("result"))
        self._running_tools = max(0, self._running_tools - 1)
        if result.get("status") == "dispatched" and "delegation_id" in result:
            self.session.work.delegated = self.session.work.result_due = True
        if name == "terminal" or not self._running_tools:
            self.command_since = None
            self._withdraw_stale_questions()
        self.steering.on_tool_result()
        self.host.emit(ToolFinished(name))

    def _withdraw_stale_questions(self) -> None:
        """Close the open questions. Older releases drop one unannounced, and a late yes would go to the next."""
        if not self.session.work.delegated:  # Otherwise it may be a sub-agent's.
            self.questions.withdraw_all()

    async def _end_turn(self, ending: RunEnded) -> None:
        self.session.work.in_turn, self.ending = False, ending
        self._running_tools, self._streamed = 0, ""
        self.steering.on_turn_end()
        self._withdraw_stale_questions()
        await self.is_stored()
        self.host.emit(StepStored())

    def _ending_of(self, payload: Payload, text: str) -> RunEnded:
        status = payload.get("status", "complete")
        if status == "interrupted":
            return RunEnded("cancelled", _("Hermes interrupted the turn."))
        if status != "complete" or not (text or self._streamed):
            return self._failed(payload.get("error") or text or _("The model gave an empty reply."))
        if not self._streamed:
            self.host.emit(TextDelta(text))
        return RunEnded("delivered", reply=text or self._streamed)

    def _failed(self, reason: object) -> RunEnded:
        return RunEnded("failed", _("Hermes failed: {reason}").format(reason=self.session.gateway.printable(reason)))


_INTERRUPT_SECONDS = 10
_UNSTARTED_INTERRUPT_SECONDS = 1
_ASK_AGAIN_SECONDS = 0.5
# How long an idle Hermes gets to start a turn that it owes, and one that may come. It looks for news twice a second.
OWED_TURN_SECONDS = 30.0
POSSIBLE_TURN_SECONDS = 2.0


@dataclass
class HermesRun:
    """Runs a prompt until Hermes has nothing left to do. With no prompt, it follows what Hermes does by itself."""

    session: OpenSession
    host: Host
    steering: Steering
    make_way: asyncio.Event
    """Ends the run between two turns, and leaves the work under way to the next run."""
    prompt: RecordedPrompt | None = None
    _submitted: bool = False
    _is_queued: bool = False

    def __post_init__(self) -> None:
        questions = Questions(self.session.gateway, self.session.live_id, self.host)
        self._relay = Relay(self.session, self.host, self._is_stored, self.steering, questions)

    async def _is_stored(self) -> bool:
        return await self.prompt.is_stored() if self.prompt and self._submitted else True

    async def perform(self) -> RunEnded:
        try:
            if self.prompt:
                await self._answer(self.prompt)
            ended = await self._see_through()
        except asyncio.CancelledError:
            self._relay.questions.withdraw_all()
            command_since = self._relay.command_since
            ended = await self._interrupt()
            if command_since is not None:
                self.session.gateway.end_strays(command_since)
        finally:
            self._relay.questions.withdraw_all()
        await asyncio.to_thread(self.steering.settle)
        return ended

    async def _until_free(self) -> None:
        while True:
            working = self.session.work.in_turn or await self.session.is_working()
            while self.session.gateway.has_unread:
                await self._relay.step()
            if not (working or self.session.work.in_turn):
                return
            await self._relay.step()

    async def _submit(self, prompt: RecordedPrompt) -> object:
        await self._until_free()  # A prompt to a busy Hermes would cut short the reply under way.
        if not self._submitted:
            await prompt.attach_pictures(self.host)
        await prompt.record()
        self._submitted, self._relay.ending = True, None
        answer = await self.session.gateway.call("prompt.submit", session_id=self.session.live_id, text=prompt.text)
        return answer.get("status")

    async def _answer(self, prompt: RecordedPrompt) -> None:
        status = await retry_while_busy(lambda: self._submit(prompt))
        # If Hermes started a turn at the same moment, our text joins that turn or is queued behind it.
        self._is_queued = status == "queued"
        self._relay.expects_our_turn = status not in ("queued", "redirected", "steered")
        while self._relay.ending is None:
            await self._relay.step()
        self._relay.expects_our_turn = self._is_queued

    async def _see_through(self) -> RunEnded:
        """Stay until Hermes has nothing left to do. The last turn decides how the run ended."""
        relay, work = self._relay, self.session.work
        goals: tuple[str, ...] = ()
        busy_at, seen = time.monotonic(), relay.ending
        while True:
            await self._until_free()
            if self.make_way.is_set() and not (relay.questions.waiting or relay.expects_our_turn):
                return self._ending()
            before, goals = goals, await self.session.subagent_goals() if work.delegated else ()
            if goals != before or (goals and relay.ending is not seen):
                self.host.emit(Waiting(goals))
            if before and not goals:  # Whoever asked has ended.
                relay.questions.withdraw_all()
            if goals or before or relay.questions.waiting or relay.ending is not seen:
                busy_at, seen = time.monotonic(), relay.ending
            if not (goals or relay.questions.waiting) and time.monotonic() - busy_at >= self._grace():
                break
            until = time.monotonic() + _ASK_AGAIN_SECONDS
            while time.monotonic() < until and not work.in_turn:
                await relay.step()
        unreported = work.result_due
        work.delegated = work.result_due = work.may_go_on = False
        if unreported:
            return RunEnded("failed", _("The sub-agents have finished, but Hermes did not reply to their result."))
        return self._ending()

    def _grace(self) -> float:
        if self.session.work.result_due or self._relay.expects_our_turn:
            return OWED_TURN_SECONDS
        return POSSIBLE_TURN_SECONDS if self.session.work.is_pending else 0

    def _ending(self) -> RunEnded:
        ending = self._relay.ending or RunEnded("delivered")
        return RunEnded("failed", ending.reason) if ending.outcome == "cancelled" else ending  # We did not ask for it.

    async def _interrupt(self) -> RunEnded:
        relay, work, cancelled = self._relay, self.session.work, RunEnded("cancelled", _("Cancelled."))
        if not (self._submitted or work.is_pending):
            return cancelled
        try:
            # A turn that has not begun is dropped without a word.
            async with asyncio.timeout(_INTERRUPT_SECONDS if work.is_pending else _UNSTARTED_INTERRUPT_SECONDS):
                await self.session.gateway.call("session.interrupt", session_id=self.session.live_id)
                while work.in_turn or (self._submitted and relay.ending is None):
                    await relay.step()
        except (TimeoutError, UserError, asyncio.CancelledError) as error:
            handled(error)
            await self.session.gateway.close(gently=False)
            return cancelled
        work.may_go_on = False
        came_too_late = self._submitted and not (work.delegated or self._is_queued)
        return relay.ending if came_too_late and relay.ending and relay.ending.outcome == "delivered" else cancelled
