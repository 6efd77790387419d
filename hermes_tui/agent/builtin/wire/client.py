"""Calls a provider: retries where that helps, explains what went wrong, and asks for a model's window.

The retries follow the SDKs' rules. They are ours because Anthropic's sleeps for any length of time and tells nobody.
"""

import asyncio
import importlib
import json
import math
import random
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

from hermes_tui.agent.builtin.wire.chat import ChatWire
from hermes_tui.agent.builtin.wire.errors import (
    Curable,
    CutOff,
    Overflow,
    ProviderError,
    Refusal,
    StreamError,
    cause_of,
    curable,
    is_out_of_credit,
)
from hermes_tui.agent.builtin.wire.messages import MessagesWire
from hermes_tui.agent.builtin.wire.protocol import (
    CONNECT_SECONDS,
    QUESTION_SECONDS,
    SILENCE_SECONDS,
    Body,
    ModelReply,
    Wire,
    asked_limit,
    http_client,
)
from hermes_tui.agent.builtin.wire.responses import ResponsesWire
from hermes_tui.agent.events import Progress
from hermes_tui.config.endpoints import Provider, WireName, without_password
from hermes_tui.config.files import table
from hermes_tui.config.known_providers import vendor_variable
from hermes_tui.config.models import token_count
from hermes_tui.system import log
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import one_line, valid_unicode

if TYPE_CHECKING:
    from httpx2 import AsyncClient


WIRES: dict[WireName, type[Wire]] = {"chat": ChatWire, "messages": MessagesWire, "responses": ResponsesWire}
# vLLM's, OpenRouter's, Groq's, Mistral's, Anthropic's and Novita's names for it, and llama.cpp's under `meta`.
_WINDOW_FIELDS = "max_model_len context_length context_window max_context_length max_input_tokens context_size n_ctx"
_NOTICEABLE_SECONDS = 3


def load_sdk(provider: Provider) -> None:
    """Import the provider's SDK. That takes up to a second, so call it in a thread."""
    importlib.import_module(WIRES[provider.protocol].sdk)
    with log.suppress_and_log(ImportError):  # Otherwise the first request would import this, on the event loop.
        importlib.import_module("anyio._backends._asyncio")


class Client:
    """Calls any model at one endpoint, with one key. Making one imports an SDK: do it in a thread."""

    def __init__(self, provider: Provider) -> None:
        load_sdk(provider)
        self._provider = provider
        self._wire = WIRES[provider.protocol](provider)
        self._listed: dict[str, dict[str, Any]] | None = None
        self._ollama = (
            Ollama(provider) if provider.name == "custom" and not vendor_variable(provider.base_url) else None
        )

    async def stream(self, body: Body, reply: ModelReply) -> None:
        """Fill `reply`, and raise unless it is whole. Whatever arrived before an error or a cancel stays in it."""
        encoded = valid_unicode(json.dumps(body, ensure_ascii=False, default=str)).encode()
        for attempt in range(RETRIES + 1):
            if (error := await self._stream_once(encoded, reply)) is None:
                break
            failure = self._explain(error, asked_limit(body), has_begun=reply.has_begun)
            is_final = reply.has_content or isinstance(failure, Curable) or is_out_of_credit(error)
            if is_final or attempt == RETRIES:
                raise failure
            await self._wait_to_retry(error, failure, attempt, reply)
        if self._provider.protocol == "responses":
            self._notice_silent_cut(body, reply)
        self._require_whole(reply, asked_limit(body))

    async def _stream_once(self, body: bytes, reply: ModelReply) -> Exception | None:
        """Send the request once, and give the error that kept the reply from reaching an end."""
        reply.start_over()
        log.note("request of %d bytes to %s (%s)", len(body), self._provider.host, self._provider.protocol)
        error = None
        try:
            await self._wire.stream(body, reply)
        except Exception as raised:  # In a stream, the SDKs pass on whatever their JSON parser raises.
            error = raised
        log.note("stream ended: %s, %s, %d tokens", reply.ending, type(error).__name__, reply.usage.tokens)
        if reply.ending == "broken":
            return error or StreamError(_("it ended with “{reason}”").format(reason=reply.stop_reason))
        return None if reply.ending else error or StreamError(_("the stream ended early"))

    async def _wait_to_retry(self, error: Exception, failure: ProviderError, attempt: int, reply: ModelReply) -> None:
        """Sleep until the next attempt, or raise `failure` if asking again is pointless."""
        seconds, why = backoff(attempt), _("The reply broke off before it began.")
        if not reply.has_begun and isinstance(error, self._wire.status_error):
            headers = error.response.headers
            if not is_worth_retrying(error.status_code, headers):
                raise failure
            seconds = asked_wait(headers) or seconds
            why = _("{host} answered with status {status}.").format(host=self._provider.host, status=error.status_code)
        elif not reply.has_begun:
            why = _("Cannot reach {host}.").format(host=self._provider.host)
        if seconds > LONGEST_WAIT:
            wait = _("The provider asks for a wait of {seconds} s.").format(seconds=math.ceil(seconds))
            raise ProviderError(sentences(wait, failure))
        reply.emit(Progress(sentences(why, _("Trying again in {seconds} s.").format(seconds=math.ceil(seconds)))))
        await asyncio.sleep(seconds)
        if seconds >= _NOTICEABLE_SECONDS:
            reply.emit(Progress(_("Trying again.")))

    def _notice_silent_cut(self, body: Body, reply: ModelReply) -> None:
        """Tell by its token counts that a reply was cut: llama.cpp calls every response completed."""
        if 0 < asked_limit(body) == reply.usage.output:
            reply.end("max_output_tokens")
        elif 0 < self._listed_window(body["model"]) <= reply.usage.tokens:
            reply.end("model_context_window_exceeded")

    def _require_whole(self, reply: ModelReply, limit: int) -> None:
        if reply.ending == "done":
            return
        if reply.ending == "full" and not reply.has_content:
            raise Overflow(reply.stop_reason)
        if reply.ending == "refused":
            message = _("The provider refused to give the reply, or to finish it ({reason}).")
        elif reply.ending == "full":
            message = _("The reply was cut off because it filled the model's context window.")
        elif limit and not 0 < reply.usage.output < limit * 0.9:
            message = _("The reply was cut off at the output limit of {limit:,} tokens (max_tokens).")
        else:
            message = _("The reply was cut off at the server's output limit, or at the end of its context window.")
        message = message.format(reason=self._safe(reply.stop_reason), limit=limit)
        if reply.calls:
            message = sentences(message, _("None of its tool calls was run."))
        raise Refusal(message) if reply.ending == "refused" else CutOff(message)

    def _safe(self, text: str) -> str:
        key = self._provider.key.value
        return one_line(text.replace(key, "***") if len(key) > 3 else text, 300)

    def _explain(self, error: Exception, limit: int = 0, *, has_begun: bool = False) -> ProviderError:
        provider, url = self._provider, self._provider.shown_url
        status = error.status_code if isinstance(error, self._wire.status_error) and not has_begun else None
        reason = self._safe(cause_of(error) or type(error).__name__)
        log.note("request failed: %s, status %s", type(error).__name__, status)
        if has_begun:
            if isinstance(error, AttributeError | TypeError | LookupError | ValueError):
                reason = _("it sent something that is not in the protocol ({reason})").format(reason=reason)
            message = _("The reply from {url} broke off: {reason}")
        elif status is None:
            return self._unreachable(error)
        elif status in (401, 403) and not provider.key.value:
            message = _("{url} wants an API key and got none (status {status}: {reason}).")
            return ProviderError(sentences(message.format(url=url, status=status, reason=reason), provider.key_advice))
        elif status == 401 or (status == 403 and "key" in reason.lower()):  # 403 also means a region or moderation.
            message = _("{url} refused the API key ({origin}, status {status}): {reason}")
        else:
            message = _("{url} answered with status {status}: {reason}")
        message = message.format(url=url, origin=provider.key.origin, status=status, reason=reason)
        return curable(error, status, limit, reason, message) or ProviderError(message)

    def _unreachable(self, error: Exception) -> ProviderError:
        cause: BaseException = error
        for _depth in range(8):
            cause = inner if (inner := cause.__cause__ or cause.__context__) and str(inner) else cause
        proxy = self._provider.proxy
        message = (
            _("Cannot reach {url} through the proxy {proxy}: {reason}") if proxy else _("Cannot reach {url}: {reason}")
        )
        url, reason = self._provider.shown_url, self._safe(str(cause))
        return ProviderError(message.format(url=url, proxy=without_password(proxy or ""), reason=reason))

    async def _offered(self, timeout: float) -> dict[str, dict[str, Any]]:
        try:
            with log.suppress_and_log(LookupError, TypeError, ValueError):  # The answer may be anything but a list.
                return {str(model["id"]): model for model in await self._wire.models(timeout) if model.get("id")}
        except (self._wire.status_error, self._wire.connection_error) as error:
            raise self._explain(error) from None
        return {}

    async def models(self) -> list[str]:
        return sorted(await self._offered(CONNECT_SECONDS))

    def _listed_window(self, model: str) -> int:
        fields = (self._listed or {}).get(model, {})
        stated = {**table(fields.get("meta")), **fields}
        return next(filter(None, map(token_count, map(stated.get, _WINDOW_FIELDS.split()))), 0)

    async def stated_window(self, model: str) -> int:
        """Give the window that the endpoint's list of models states, or zero. It is asked once."""
        if self._listed is None:
            listed = {}
            with log.suppress_and_log(ProviderError):
                listed = await self._offered(QUESTION_SECONDS)
            self._listed = listed
        return self._listed_window(model)

    async def ollama_window(self, model: str) -> int | None:
        """Ask Ollama for a model's window. Gives zero if it does not say, and None for another server."""
        if self._ollama is None:
            return None
        # A reverse proxy may pass on only /v1, where Ollama lists its own models as the library's.
        is_listed = any(fields.get("owned_by") == "library" for fields in (self._listed or {}).values())
        return await self._ollama.window(model) if is_listed or await self._ollama.is_there() else None

    async def close(self) -> None:
        await self._wire.close()
        if self._ollama:
            await self._ollama.close()


RETRIES = 2
LONGEST_WAIT = 120


def is_worth_retrying(status: int, headers: Mapping[str, str]) -> bool:
    if (told := headers.get("x-should-retry")) in ("true", "false"):
        return told == "true"
    return status in (408, 409, 429) or status >= 500


def asked_wait(headers: Mapping[str, str]) -> float:
    """Give the seconds that the server asks us to wait, or zero."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress_and_log(ValueError):
            if 0 < (seconds := float(headers.get(name) or 0) * unit) < 1e9:
                return seconds
    with suppress_and_log(ValueError, OverflowError):
        if date := headers.get("retry-after"):
            return max(0, parsedate_to_datetime(date).timestamp() - time.time())
    return 0


def backoff(attempt: int) -> float:
    return random.uniform(0.3, 0.5) * 2.0**attempt


DEFAULT_WINDOW = 4096
"""The smallest that Ollama chooses by itself."""


class Ollama:
    """Ollama's native API. Its OpenAI API states no window, and cuts a longer prompt in silence."""

    def __init__(self, provider: Provider) -> None:
        import httpx2

        self._root = provider.base_url.partition("?")[0].removesuffix("/v1")
        self._http: AsyncClient = http_client(httpx2.AsyncClient, provider)
        self._http.headers.update({"Authorization": f"Bearer {provider.key.value}"} if provider.key.value else {})
        self._http.headers.update(provider.extra_headers)

    async def _ask(self, name: str, model: str = "", seconds: float = QUESTION_SECONDS) -> dict[str, Any]:
        import httpx2

        method, body = ("POST", {"model": model, "stream": False}) if model else ("GET", None)
        with suppress_and_log(httpx2.HTTPError, ValueError):
            response = await self._http.request(method, f"{self._root}/api/{name}", json=body, timeout=seconds)
            return table(response.raise_for_status().json())
        return {}

    async def is_there(self) -> bool:
        return isinstance((await self._ask("ps")).get("models"), list)

    async def window(self, model: str) -> int:
        """Give the window that the server uses for a model, or zero if it does not say.

        It depends on the server's settings and memory, so only a loaded model has one. A request with no prompt loads
        it as the chat would, also where another program has loaded it with a window of its own.
        """
        shown = await self._ask("show", model, CONNECT_SECONDS)
        sizes = (size for name, size in table(shown.get("model_info")).items() if name.endswith(".context_length"))
        trained = token_count(next(sizes, 0))
        if shown.get("remote_host") or model.endswith((":cloud", "-cloud")):
            return trained
        await self._ask("generate", model, SILENCE_SECONDS)
        running = (await self._ask("ps")).get("models")
        for loaded in map(table, running if isinstance(running, list) else ()):
            is_ours = str(loaded.get("name") or loaded.get("model")).lower() in (
                model.lower(),
                f"{model.lower()}:latest",
            )
            if is_ours and (size := token_count(loaded.get("context_length"))):
                return size
        written = re.search(r"(?m)^num_ctx\s+(\d+)", str(shown.get("parameters")))
        return min(int(written[1]), trained or int(written[1])) if written else 0

    async def close(self) -> None:
        await self._http.aclose()
