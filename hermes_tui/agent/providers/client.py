"""Calling a provider through its SDK, and naming what went wrong."""

import asyncio
import importlib
import json
import os
import random
import re
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Any

from hermes_tui.agent.events import Event, Notice
from hermes_tui.agent.providers import chat, messages
from hermes_tui.agent.providers.reply import Json, Overflow, ProviderError, Reply, StaleThinking
from hermes_tui.config.provider import Provider
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import one_line, valid_unicode

_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum context|prompt is too long|input is too long|"
    r"range of input length|exceeded model token limit|input token count",
    re.IGNORECASE,
)
_STATED_WINDOW = re.compile(
    r"(?:context length is|context size \(|token limit:|tokens allowed \(|should be \[1,|tokens >) ?(\d{3,9})"
)
_OUT_OF_CREDIT = re.compile(rb"insufficient_quota|credit balance|Insufficient Balance")
_BROKEN_STREAM_RETRIES = 2
_CONNECT_SECONDS, _SILENCE_SECONDS = 10, 600
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class _Broken(Exception):
    """The stream failed after the provider had accepted the request."""


async def _never_retry_an_empty_account(response: Any) -> None:
    if response.status_code == 429 and _OUT_OF_CREDIT.search(await response.aread()):
        response.headers["x-should-retry"] = "false"


def _detail(error: Exception) -> str:
    body = getattr(error, "body", None)
    while isinstance(body, dict | list) and body:
        body = body[0] if isinstance(body, list) else body.get("error") or body.get("message") or json.dumps(body)
    return str(body or error)


class Client:
    """Making one imports an SDK, which takes up to a second: do it in a thread."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._is_chat = provider.protocol == "chat"
        sdk = self._sdk = importlib.import_module("openai" if self._is_chat else "anthropic")
        with tolerating(ImportError):  # Otherwise the first request would import this, on the event loop.
            importlib.import_module("anyio._backends._asyncio")
        is_plain_local = provider.host in _LOOPBACK and provider.base_url.startswith("http:")
        http = sdk.DefaultAsyncHttpxClient(
            # A redirect would carry the conversation to an address that the user never saw.
            follow_redirects=False,
            trust_env=provider.host not in _LOOPBACK,
            # Plain HTTP on this machine needs no certificates, and loading them is slow. This context trusts none.
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain_local else True,
            event_hooks={"response": [_never_retry_an_empty_account]},
        )
        # An explicit key keeps the SDK from finding one of its own in the environment.
        key = provider.key.value or "no-key"
        options: Json = {
            "http_client": http,
            "timeout": sdk.Timeout(_SILENCE_SECONDS, connect=_CONNECT_SECONDS),
            "default_headers": {**self._default_headers(key), **provider.extra_headers},
        }
        if self._is_chat:
            self._client = sdk.AsyncOpenAI(base_url=provider.base_url, api_key=key, **options)
        else:
            self._client = sdk.AsyncAnthropic(base_url=provider.base_url.removesuffix("/v1"), api_key=key, **options)

    def _default_headers(self, key: str) -> Json:
        """An SDK adds headers from its own variables. They were meant for its maker, so no other host gets them."""
        if self._provider.host == ("api.openai.com" if self._is_chat else "api.anthropic.com"):
            return {}
        lines = os.environ.get("OPENAI_CUSTOM_HEADERS" if self._is_chat else "ANTHROPIC_CUSTOM_HEADERS", "").split("\n")
        names = [
            "OpenAI-Organization",
            "OpenAI-Project",
            *(line.split(":")[0].strip() for line in lines if ":" in line),
        ]
        headers = {name: f"Bearer {key}" if name.lower() == "authorization" else self._sdk.Omit() for name in names}
        # The SDK sends the key as a bearer token, and some other makers' Messages servers look only here.
        return headers | ({} if self._is_chat else {"X-Api-Key": key})

    async def stream(self, body: Json, reply: Reply, emit: Callable[[Event], None]) -> None:
        """Fill `reply`. Whatever arrived before an error or a cancel stays in it."""
        for attempt in range(_BROKEN_STREAM_RETRIES + 1):
            try:
                await self._stream_once(body, reply, emit)
            except _Broken as broken:
                if reply.has_content or attempt == _BROKEN_STREAM_RETRIES:
                    message = _("The reply from {url} broke off: {reason}")
                    raise ProviderError(message.format(url=self._provider.shown_url, reason=broken)) from None
                emit(Notice(_("The reply broke off before it began. Trying again.")))
                await asyncio.sleep(random.uniform(0.2, 0.5) * 2**attempt)
            else:
                return

    async def _stream_once(self, body: Json, reply: Reply, emit: Callable[[Event], None]) -> None:
        reply.start_over()
        reader = chat.Reader(reply, emit) if self._is_chat else messages.Reader(reply, emit)
        try:
            # The untyped call sends exactly what the inspector shows, and skips the SDK's slow copy of the history.
            stream = await self._client.post(
                "/chat/completions" if self._is_chat else "/v1/messages",
                content=valid_unicode(json.dumps(body, ensure_ascii=False, default=str)).encode(),
                cast_to=object,
                stream=True,
                stream_cls=self._sdk.AsyncStream[object],
            )
        except self._sdk.APIError as error:
            raise self._explain(error) from None
        try:
            async for chunk in _chunks(stream):
                reader.read(chunk)
        except Exception as error:  # The SDKs pass on whatever their HTTP library or JSON parser raises.
            if _OVERFLOW.search(_detail(error)):
                raise self._explain(error) from None
            if not reader.finished:
                raise _Broken(self._safe(_detail(error) or type(error).__name__)) from None
        finally:
            await stream.close()
        if not reader.finished:
            raise _Broken(_("the stream ended early"))
        if reply.finish_reason == "overflow":
            reply.finish_reason = "length"
            if not reply.has_content:
                raise Overflow("model_context_window_exceeded")

    def _safe(self, text: str) -> str:
        key = self._provider.key.value
        return one_line(text.replace(key, "***") if len(key) > 3 else text, 300)

    def _explain(self, error: Exception) -> ProviderError:
        status, provider = getattr(error, "status_code", None), self._provider
        facts = {"url": provider.shown_url, "reason": self._safe(_detail(error)), "status": status}
        if isinstance(error, self._sdk.APIConnectionError):
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            reason = self._safe(str(cause) or str(error))
            return ProviderError(_("Cannot reach {url}: {reason}").format(url=provider.shown_url, reason=reason))
        if status in (401, 403) and not provider.key.value:
            message = _("{url} wants an API key and got none (status {status}: {reason}).")
            return ProviderError(sentences(message.format(**facts), provider.key_advice))
        if status in (401, 403):
            message = _("{url} refused the API key ({origin}, status {status}): {reason}")
            return ProviderError(message.format(origin=provider.key.origin, **facts))
        if status == 413 or (status != 429 and _OVERFLOW.search(f"{error} {_detail(error)}")):
            stated = _STATED_WINDOW.search(_detail(error))
            return Overflow(self._safe(_detail(error)), int(stated[1]) if stated else None)
        failure = StaleThinking if status == 400 and re.search("thinking|signature", _detail(error)) else ProviderError
        return failure(_("{url} answered with status {status}: {reason}").format(**facts))

    async def models(self) -> list[str]:
        try:
            listing = await self._client.with_options(max_retries=0, timeout=10).get(
                "/models" if self._is_chat else "/v1/models?limit=1000", cast_to=object
            )
            return sorted(str(model["id"]) for model in listing["data"])
        except self._sdk.APIError as error:
            raise self._explain(error) from None
        except (KeyError, TypeError, ValueError):
            return []

    async def close(self) -> None:
        await self._client.close()


async def _chunks(stream: Any) -> AsyncIterator[Json]:
    if "json" in stream.response.headers.get("content-type", ""):  # A server that ignores `stream`.
        whole = json.loads(await stream.response.aread())
        if "error" in whole:
            raise ValueError(whole["error"])
        yield whole
        return
    async for chunk in stream:
        yield chunk
