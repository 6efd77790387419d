"""Asks the user Hermes' questions. Up to 0.19 they come as events, and later as requests from the server."""

import asyncio
import re

from hermes_tui.agent.allowed_commands import CommandQuestion
from hermes_tui.agent.events import Host, Notice, Question
from hermes_tui.agent.hermes.gateway import METHOD_NOT_FOUND, Gateway, Incoming, Payload
from hermes_tui.errors import UserError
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
