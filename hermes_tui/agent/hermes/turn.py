"""One prompt to Hermes, with its events turned into ours."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from hermes_tui.agent.events import Host, ReasoningDelta, RunEnded, StepStored, TextDelta, ToolFinished, ToolStarted
from hermes_tui.agent.hermes.gateway import Gateway, Incoming, Json, RpcError
from hermes_tui.agent.hermes.locate import HermesUnavailable
from hermes_tui.agent.hermes.questions import Questions
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _

_PING_SECONDS = 20
_INTERRUPT_SECONDS = 10
_UNSTARTED_INTERRUPT_SECONDS = 1


def start_failure(gateway: Gateway, reason: object) -> HermesUnavailable:
    message = _("Hermes could not start this session, for which it uses the stored model and provider: {reason}")
    return HermesUnavailable(message.format(reason=gateway.printable(reason)))


class Turn:
    """`on_info` hears what Hermes says about the session. `is_stored` tells whether the turn has reached the disk."""

    def __init__(
        self,
        gateway: Gateway,
        session: str,
        host: Host,
        on_info: Callable[[Json], None],
        is_stored: Callable[[], Awaitable[bool]],
    ) -> None:
        self._gateway = gateway
        self._session = session
        self._host = host
        self._on_info = on_info
        self._is_stored = is_stored
        self._questions = Questions(gateway, session, host)
        self._started = False
        self._running_tools = 0
        self._streamed = ""

    async def run(self, text: str) -> RunEnded:
        try:
            # The end of a turn that Hermes began by itself must not pass for the end of ours.
            for message in self._gateway.unread():
                if message.request_id is not None or message.kind == "session.info":
                    await self._handle(message)
            await self._gateway.call_when_free("prompt.submit", session_id=self._session, text=text)
            return await self._follow()
        except asyncio.CancelledError:
            self._questions.withdraw_all()
            return await self._interrupt()
        finally:
            self._questions.withdraw_all()

    async def _interrupt(self) -> RunEnded:
        try:
            # A turn that has not begun is dropped without a word.
            async with asyncio.timeout(_INTERRUPT_SECONDS if self._started else _UNSTARTED_INTERRUPT_SECONDS):
                await self._gateway.call("session.interrupt", session_id=self._session)
                ended = await self._follow()
        except (TimeoutError, UserError, asyncio.CancelledError):
            await self._gateway.close(gently=False)
            return RunEnded("cancelled", _("Cancelled."))
        return ended if ended.outcome == "delivered" else RunEnded("cancelled", _("Cancelled."))

    async def _follow(self) -> RunEnded:
        gateway, ping_seconds = self._gateway, min(_PING_SECONDS, self._gateway.patience)
        heard_at = pinged_at = time.monotonic()
        while True:
            message, now = await gateway.receive(), time.monotonic()
            if message:
                heard_at = pinged_at = now
                if ended := await self._handle(message):
                    return ended
                continue
            if self._running_tools or self._questions.waiting:
                # A long command or an open question is silent too. The ping tells whether Hermes itself is there.
                gateway.note_descendants()
                heard_at = now
            if now - heard_at >= gateway.patience:
                raise await gateway.failure(hung=True)
            if now - pinged_at >= ping_seconds:
                pinged_at = now
                with suppress(RpcError):
                    await gateway.call("ping", ping_seconds)

    async def _handle(self, message: Incoming) -> RunEnded | None:
        if message.request_id is not None:
            self._questions.on_request(message)
        elif message.session in (self._session, "", None):
            self._questions.on_event(message.kind, message.payload)
            return await self._on_event(message.kind, message.payload)
        return None

    async def _on_event(self, kind: str, payload: Json) -> RunEnded | None:
        text = str(payload.get("text") or "")
        match kind:
            case "session.info":
                self._on_info(payload)
            case "message.start":
                self._started = True
            case "message.delta":
                self._streamed += text
                self._host.emit(TextDelta(text))
            case "reasoning.delta":
                self._host.emit(ReasoningDelta(text))
            case "tool.start":
                await self._on_tool_start(payload)
            case "tool.complete":
                self._on_tool_complete(str(payload.get("name")))
            case "error" if not self._started:
                raise start_failure(self._gateway, payload.get("message"))
            case "error":
                return self._failed(payload.get("message"))
            case "message.complete":
                return self._on_complete(payload.get("status", "complete"), text)
        return None

    async def _on_tool_start(self, payload: Json) -> None:
        streamed, self._streamed = self._streamed, ""
        self._running_tools += 1
        if await self._is_stored():
            self._host.emit(StepStored())
        elif streamed:  # Old releases store a turn only at its end, so what was streamed has to stay on show.
            self._host.emit(TextDelta("\n\n"))
        self._host.emit(ToolStarted(str(payload.get("name")), str(payload.get("context") or "")))

    def _on_tool_complete(self, name: str) -> None:
        self._running_tools = max(0, self._running_tools - 1)
        # A question that timed out has no event of its own, and a late "yes" would go to the next command.
        if name == "terminal" or not self._running_tools:
            self._questions.withdraw_all()
        self._host.emit(ToolFinished(name))

    def _on_complete(self, status: object, text: str) -> RunEnded:
        if status == "interrupted":
            return RunEnded("cancelled", _("Cancelled."))
        if status != "complete" or not (text or self._streamed):
            return self._failed(text or _("The model gave an empty reply."))
        if not self._streamed:
            self._host.emit(TextDelta(text))
        return RunEnded("delivered", reply=text or self._streamed)

    def _failed(self, reason: object) -> RunEnded:
        return RunEnded("failed", _("Hermes failed: {reason}").format(reason=self._gateway.printable(reason)))
