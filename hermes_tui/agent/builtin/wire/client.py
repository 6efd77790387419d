"""Calling a provider, and naming what went wrong."""

import asyncio
import importlib
import json
import random
import re

from hermes_tui.agent.builtin.wire.chat import ChatWire
from hermes_tui.agent.builtin.wire.messages import MessagesWire
from hermes_tui.agent.builtin.wire.protocol import Body, Wire
from hermes_tui.agent.builtin.wire.reply import ModelReply, Overflow, ProviderError, StaleThinking
from hermes_tui.agent.events import Notice
from hermes_tui.config.provider import Provider, WireName
from hermes_tui.system import log
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import one_line, valid_unicode

WIRES: dict[WireName, type[Wire]] = {"chat": ChatWire, "messages": MessagesWire}
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum context|prompt is too long|input is too long|"
    r"range of input length|exceeded model token limit|input token count",
    re.IGNORECASE,
)
_STATED_WINDOW = re.compile(
    r"(?:context length is|context size \(|token limit:|tokens allowed \(|should be \[1,|tokens >) ?(\d{3,9})"
)
_BROKEN_STREAM_RETRIES = 2


def _detail(error: Exception) -> str:
    body = getattr(error, "body", None)
    while isinstance(body, dict | list) and body:
        body = body[0] if isinstance(body, list) else body.get("error") or body.get("message") or json.dumps(body)
    return str(body or error)


class Client:
    """Making one imports an SDK, which takes up to a second: do it in a thread."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._wire = WIRES[provider.protocol](provider)
        with log.tolerating(ImportError):  # Otherwise the first request would import this, on the event loop.
            importlib.import_module("anyio._backends._asyncio")

    async def stream(self, body: Body, reply: ModelReply) -> None:
        """Fill `reply`. Whatever arrived before an error or a cancel stays in it."""
        encoded = valid_unicode(json.dumps(body, ensure_ascii=False, default=str)).encode()
        for attempt in range(_BROKEN_STREAM_RETRIES + 1):
            reason = await self._stream_once(encoded, reply)
            if reply.is_finished:
                break
            if reply.has_content or attempt == _BROKEN_STREAM_RETRIES:
                message = _("The reply from {url} broke off: {reason}")
                raise ProviderError(message.format(url=self._provider.shown_url, reason=reason))
            reply.emit(Notice(_("The reply broke off before it began. Trying again.")))
            await asyncio.sleep(random.uniform(0.2, 0.5) * 2**attempt)
        if reply.finish_reason == "overflow":
            reply.finish_reason = "length"
            if not reply.has_content:
                raise Overflow("model_context_window_exceeded")

    async def _stream_once(self, body: bytes, reply: ModelReply) -> str:
        """Returns why the stream ended, in case that was too early."""
        reply.start_over()
        log.note("request of %d bytes to %s (%s)", len(body), self._provider.host, self._provider.protocol)
        try:
            await self._wire.stream(body, reply)
        except Exception as error:  # In a stream, the SDKs pass on whatever their JSON parser raises.
            if not reply.has_begun or _OVERFLOW.search(_detail(error)):
                raise self._explain(error) from None
            log.handled(error)
            return self._safe(_detail(error) or type(error).__name__)
        log.note("stream ended: finished=%s, %d tokens", reply.is_finished, reply.usage.tokens)
        return _("the stream ended early")

    def _safe(self, text: str) -> str:
        key = self._provider.key.value
        return one_line(text.replace(key, "***") if len(key) > 3 else text, 300)

    def _explain(self, error: Exception) -> Exception:
        provider, detail = self._provider, _detail(error)
        status = error.status_code if isinstance(error, self._wire.status_error) else None
        log.note("request failed: %s, status %s", type(error).__name__, status)
        url, reason = provider.shown_url, self._safe(detail)
        if isinstance(error, self._wire.connection_error):
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            return ProviderError(
                _("Cannot reach {url}: {reason}").format(url=url, reason=self._safe(str(cause) or detail))
            )
        if status in (401, 403) and not provider.key.value:
            message = _("{url} wants an API key and got none (status {status}: {reason}).")
            return ProviderError(sentences(message.format(url=url, status=status, reason=reason), provider.key_advice))
        if status in (401, 403):
            message = _("{url} refused the API key ({origin}, status {status}): {reason}")
            return ProviderError(message.format(url=url, origin=provider.key.origin, status=status, reason=reason))
        if status == 413 or (status != 429 and _OVERFLOW.search(f"{error} {detail}")):
            stated = _STATED_WINDOW.search(detail)
            return Overflow(reason, int(stated[1]) if stated else None)
        failure = StaleThinking if status == 400 and re.search("thinking|signature", detail) else ProviderError
        message = _("{url} answered with status {status}: {reason}")
        return failure(message.format(url=url, status=status, reason=reason)) if status else error

    async def models(self) -> list[str]:
        try:
            with log.tolerating(AttributeError, TypeError, ValueError):  # The answer may be anything but a list.
                return sorted(await self._wire.models())
        except (self._wire.status_error, self._wire.connection_error) as error:
            raise self._explain(error) from None
        return []

    async def close(self) -> None:
        await self._wire.close()
