"""One prompt to Hermes, with its events turned into ours."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from hermes_tui.agent.events import Host, ReasoningDelta, RunEnded, StepStored, TextDelta, ToolFinished, ToolStarted
from hermes_tui.agent.hermes.gateway import Gateway, Json, RpcError
from hermes_tui.agent.hermes.questions import Questions
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

_PING_SECONDS = 20
_INTERRUPT_SECONDS = 10


class Turn:
    def __init__(self, gateway: Gateway, session: str, host: Host, on_info: Callable[[Json], None]) -> None:
        self._gateway = gateway
        self._session = session
        self._host = host
        self._on_info = on_info
        self._questions = Questions(gateway, session, host)
        self._running_tools = 0
        self._streamed = ""

    async def run(self, text: str) -> RunEnded:
        try:
            await self._gateway.call("prompt.submit", session_id=self._session, text=text)
            return await self._follow()
        except asyncio.CancelledError:
            self._questions.withdraw_all()
            return await self._interrupt()
        finally:
            self._questions.withdraw_all()

    async def _interrupt(self) -> RunEnded:
        try:
            async with asyncio.timeout(_INTERRUPT_SECONDS):
                await self._gateway.call("session.interrupt", session_id=self._session)
                ended = await self._follow()
        except (TimeoutError, RpcError, asyncio.CancelledError):
            await self._gateway.close(gently=False)
            return RunEnded("cancelled", _("Cancelled."))
        return ended if ended.outcome == "delivered" else RunEnded("cancelled", _("Cancelled."))

    async def _follow(self) -> RunEnded:
        gateway, heard_at = self._gateway, time.monotonic()
        while True:
            try:
                message = await asyncio.wait_for(gateway.inbox.get(), min(_PING_SECONDS, gateway.patience))
            except TimeoutError:
                # A long command or an open question is silent too, so ask whether Hermes itself is there.
                if self._running_tools or self._questions.waiting:
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at >= gateway.patience:
                    raise await gateway.failure(hung=True) from None
                with suppress(RpcError):
                    await gateway.call("ping", min(_PING_SECONDS, gateway.patience))
                continue
            if message is None:
                raise await gateway.failure()
            heard_at, params = time.monotonic(), message.get("params") or {}
            if "id" in message:
                self._questions.on_request(message)
            elif params.get("session_id") in (self._session, "", None):
                if ended := self._on_event(str(params.get("type")), params.get("payload") or {}):
                    return ended

    def _on_event(self, kind: str, payload: Json) -> RunEnded | None:
        emit, text = self._host.emit, str(payload.get("text") or "")
        self._questions.on_event(kind, payload)
        if kind == "message.delta":
            self._streamed += text
            emit(TextDelta(text))
        elif kind == "reasoning.delta":
            emit(ReasoningDelta(text))
        elif kind == "tool.start":
            self._running_tools, self._streamed = self._running_tools + 1, ""
            emit(StepStored())
            emit(ToolStarted(str(payload.get("name")), str(payload.get("context") or "")))
        elif kind == "tool.complete":
            self._running_tools = max(0, self._running_tools - 1)
            emit(ToolFinished(str(payload.get("name"))))
        elif kind == "session.info":
            self._on_info(payload)
        elif kind == "error":  # A failed start sends no message.complete.
            return RunEnded(
                "failed", _("Hermes failed: {reason}").format(reason=one_line(str(payload.get("message")), 400))
            )
        elif kind == "message.complete":
            status = payload.get("status", "complete")
            if status == "interrupted":
                return RunEnded("cancelled", _("Cancelled."))
            if status != "complete" or not (text or self._streamed):
                return RunEnded(
                    "failed",
                    _("Hermes failed: {reason}").format(
                        reason=one_line(text, 400) or _("The model gave an empty reply.")
                    ),
                )
            if not self._streamed:
                emit(TextDelta(text))
            return RunEnded("delivered", reply=text or self._streamed)
        return None
