"""Connects a turn in Hermes with the host: its events and questions go out, and what is typed meanwhile goes in."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from hermes_tui.agent.allowed_commands import CommandQuestion
from hermes_tui.agent.events import (
    Host,
    Notice,
    Progress,
    Question,
    ReasoningDelta,
    RunEnded,
    Steered,
    StepStored,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from hermes_tui.agent.hermes.gateway import METHOD_NOT_FOUND, Gateway, Incoming, Payload, RpcError
from hermes_tui.agent.hermes.session import OpenSession
from hermes_tui.agent.request import FollowUp, FollowUps
from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive
from hermes_tui.config.files import table
from hermes_tui.errors import UserError
from hermes_tui.model.decode import text_and_images
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import N_, _

_APPROVAL_LABELS = {"once": N_("Allow once"), "session": N_("Allow for this session"), "always": N_("Always allow")}
_OLD_ANSWER_FIELDS = {"clarify": "answer", "sudo": "password", "secret": "value"}
_TOPICS = ("approval", *_OLD_ANSWER_FIELDS)
_NOT_COMMANDS = ("execute_code", "mcp_elicitation", "plugin_rule")
# Hermes shows a command with its secrets masked, and a mask could hide a second command.
_MASKED = re.compile(r"\*\*\*|\.\.\.|…|redacted", re.IGNORECASE)
_SECOND_APPROVAL_SECONDS = 0.3


class Questions:
    """Asks the user Hermes' questions. Up to 0.19 they come as events, and later as requests from the server."""

    def __init__(self, gateway: Gateway, session: str, host: Host) -> None:
        self._gateway = gateway
        self._session = session
        self._host = host
        self._open: dict[object, asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._approval: asyncio.Task[None] | None = None

    @property
    def waiting(self) -> bool:
        return any(not task.done() for task in self._open.values())

    def on_event(self, kind: str, payload: Payload) -> None:
        topic, _dot, verb = kind.partition(".")
        if kind == "request.cancel" or verb == "expire":
            self._withdraw(payload.get("id") or payload.get("request_id"))
        elif kind == "approval.request" and self._approval:
            self._deny_all(self._approval)
        elif verb == "request" and topic in _TOPICS:
            key = payload.get("request_id") or object()
            self._open[key] = asyncio.ensure_future(self._answer_event(topic, payload))
            self._approval = self._open[key] if topic == "approval" else self._approval

    def _deny_all(self, open_approval: asyncio.Task[None]) -> None:
        """Deny two approvals that are open at once. An answer goes to the oldest, so a yes could reach either."""
        open_approval.cancel()
        self._approval = None
        params = {"session_id": self._session, "choice": "deny", "all": True}
        self._gateway.send({"id": "deny-all", "method": "approval.respond", "params": params})
        self._host.emit(Notice(_("Two commands asked for approval at the same time, so both were denied to be safe.")))

    def on_request(self, request: Incoming) -> None:
        if request.kind in _TOPICS:
            self._open[request.request_id] = asyncio.ensure_future(self._answer_request(request))
        else:
            error = {"code": METHOD_NOT_FOUND, "message": "method not found"}
            self._gateway.send({"id": request.request_id, "error": error})

    def _withdraw(self, key: object) -> None:
        if task := self._open.pop(key, None):
            task.cancel()

    def withdraw_all(self) -> None:
        self._approval = None
        for key in list(self._open):
            self._withdraw(key)

    async def _answer_event(self, topic: str, payload: Payload) -> None:
        soonest = asyncio.get_running_loop().time() + _SECOND_APPROVAL_SECONDS
        answer = await self._ask(topic, payload)
        if topic == "approval":
            if _is_whole_command(payload):  # A prefix says yes at once, before a second command could show up.
                await asyncio.sleep(soonest - asyncio.get_running_loop().time())
            self._approval = None
        with suppress_and_log(UserError):  # The question may have expired, and a dead Hermes is reported by the turn.
            if topic == "approval":
                await self._gateway.call("approval.respond", None, session_id=self._session, choice=answer)
            else:
                fields = {"request_id": payload.get("request_id"), _OLD_ANSWER_FIELDS[topic]: answer}
                await self._gateway.call(f"{topic}.respond", None, **fields)

    async def _answer_request(self, request: Incoming) -> None:
        topic, params = request.kind, request.payload
        result: Payload
        if topic == "clarify":
            result = {
                "answers": {each.get("qid"): await self._ask(topic, each) for each in params.get("questions") or ()}
            }
        else:
            result = {"choice" if topic == "approval" else "value": await self._ask(topic, params)}
        self._gateway.send({"id": request.request_id, "result": result})

    async def _ask(self, topic: str, payload: Payload) -> str:
        async with self._one_at_a_time:
            return await self._host.ask(_question(topic, payload)) or ("deny" if topic == "approval" else "")


def _is_whole_command(payload: Payload) -> bool:
    """Say whether an approval shows a whole command, and Hermes would let the user allow it for longer than once."""
    is_command = not str(payload.get("pattern_key")).startswith(_NOT_COMMANDS)
    may_stand = "session" in (payload.get("choices") or _APPROVAL_LABELS) and not payload.get("smart_denied")
    return is_command and may_stand and not _MASKED.search(str(payload.get("command")))


def _question(topic: str, payload: Payload) -> Question:
    if topic == "approval":
        offered = payload.get("choices") or _APPROVAL_LABELS
        choices = [(choice, _(label)) for choice, label in _APPROVAL_LABELS.items() if choice in offered]
        text = _("Hermes asks to run this: {reason}").format(reason=payload.get("description") or "")
        kind = CommandQuestion if _is_whole_command(payload) else Question
        return kind(text, (*choices, ("deny", _("Deny"))), str(payload.get("command") or ""), "bash")
    if topic == "clarify":
        options = tuple((str(choice), str(choice)) for choice in payload.get("choices") or ())
        return Question(str(payload.get("question")), (*options, ("", _("Skip"))) if options else (), free_text=True)
    text = (
        _("Hermes asks for your sudo password.")
        if topic == "sudo"
        else str(payload.get("prompt") or payload.get("env_var"))
    )
    return Question(text, free_text=True, secret=True)


_STEER = "session.steer"


@dataclass
class Steering:
    """Passes what is typed during a turn on to the model.

    Hermes accepts a steer at any time, and hands it over only after a tool's result. Up to 0.19 it drops one that no
    result follows. So a message is offered only during a call, and stays pending until a result has come after it.
    """

    archive: Archive
    session: OpenSession
    follow_ups: FollowUps
    host: Host
    _after_id: int | None = None
    _offered: list[FollowUp] = field(default_factory=list)
    _accepted: list[FollowUp] = field(default_factory=list)
    """Hermes has them, and no result has come since."""
    _passed_on: list[FollowUp] = field(default_factory=list)

    def offer(self) -> None:
        while follow_up := self.follow_ups.claim():
            if self._after_id is None:
                self._after_id = HermesAppender(self.archive).highest_id()
            self._offered.append(follow_up)
            self.session.gateway.post(_STEER, session_id=self.session.live_id, text=follow_up.text)

    def on_answer(self, result: Payload) -> None:
        if not self._offered:  # It answers an earlier run.
            return
        follow_up = self._offered.pop(0)
        if result.get("status") == "queued":
            self._accepted.append(follow_up)
        else:
            follow_up.may_steer = follow_up.is_claimed = False

    def on_tool_result(self) -> None:
        for follow_up in list(self._accepted):
            self._confirm(follow_up)

    def _confirm(self, follow_up: FollowUp) -> None:
        self._accepted.remove(follow_up)
        self._passed_on.append(follow_up)
        self.follow_ups.remove(follow_up)
        self.host.emit(Steered())

    def on_turn_end(self) -> None:
        """Expect another turn if a steer came too late: later releases give it one of its own."""
        if self._accepted or self._offered:
            self.session.work.may_go_on = True

    def check_stored(self) -> None:
        """Check in the stored rows, once the run is over, which steers have arrived. It blocks."""
        if self._after_id is None or not HermesAppender(self.archive).session(self.session.stored_id):
            return
        stored, chain = self.archive.records, self.archive.family(self.session.stored_id).conversation.chain
        rows = stored.rows([key for key in stored.ids(chain) if key > self._after_id]).values()
        texts = [text_and_images(row.content)[0] for row in rows if row.role != "assistant"]

        def is_stored(follow_up: FollowUp) -> bool:
            return any(_holds(text, follow_up.text.strip()) for text in texts)

        for follow_up in list(filter(is_stored, self._accepted)):
            self._confirm(follow_up)
        if not all(map(is_stored, self._passed_on)):
            self.host.emit(
                Notice(_("The model got what you typed meanwhile, but this version of Hermes does not store it."))
            )


def _holds(row: str, steer: str) -> bool:
    """Say whether a row is the steer, or has it after the marker that Hermes adds to a result."""
    starts = [row.rfind(marker) for marker in ("[OUT-OF-BAND USER MESSAGE", "\n\nUser guidance: ")]
    return f"\n{steer}\n" in f"\n{row}\n" or (max(starts) >= 0 and steer in row[max(starts) :])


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
        elif message.kind == _STEER:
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
