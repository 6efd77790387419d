"""What each provider protocol implements, and the HTTP rules that they share: proxy, certificates and headers."""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncIterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar
from urllib.parse import parse_qsl

from hermes_tui.agent.builtin.tools.registry import ToolDefinition
from hermes_tui.agent.builtin.turns import ModelTurn
from hermes_tui.agent.builtin.wire.errors import ProviderError, StreamError
from hermes_tui.agent.builtin.wire.reply import ModelReply, number
from hermes_tui.config.endpoints import Provider, without_password
from hermes_tui.config.known_providers import KNOWN
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    import anthropic
    import openai
    from httpx2 import AsyncClient, Response


Body = dict[str, Any]
_CLOSING_SECONDS = 0.05


@dataclass(frozen=True)
class ModelInput:
    system: str
    turns: Sequence[ModelTurn]
    tools: Sequence[ToolDefinition]
    reasoning_after: float
    """Signed reasoning is bound to everything before it, so only that of later rows goes back."""
    block_order: Mapping[int, Sequence[str]]


class Wire(Protocol):
    """One provider protocol: it writes the request's body and reads the reply's stream."""

    sdk: ClassVar[str]
    """The module that connecting imports."""
    status_error: "type[openai.APIStatusError | anthropic.APIStatusError]"
    connection_error: type[Exception]

    def __init__(self, provider: Provider) -> None:
        """Make the SDK's client. Only this imports the SDK."""

    @staticmethod
    def body(provider: Provider, given: ModelInput) -> Body: ...

    async def stream(self, body: bytes, reply: ModelReply) -> None:
        """Post the body as it is, and fill `reply`. The SDK's errors pass through."""

    async def models(self, timeout: float) -> list[dict[str, Any]]:
        """Give what the endpoint says of each model that it offers."""

    async def close(self) -> None: ...


def optional_limit(provider: Provider) -> int:
    """Give the output limit for a protocol that needs none. Zero leaves it to the server."""
    usual = KNOWN[provider.name].max_tokens if provider.name in KNOWN else 0
    return provider.max_tokens or min(usual, provider.output_limit or usual)


def asked_limit(body: Body) -> int:
    return max(number(body.get(name)) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"))


async def unstreamed(response: "Response") -> Body | None:
    """Read the whole answer of a server that ignores `stream`."""
    if "json" not in response.headers.get("content-type", ""):
        return None
    whole: Body = json.loads(await response.aread())
    if whole.get("error"):
        raise StreamError(whole)
    return whole


async def let_close(events: AsyncIterable[object]) -> None:
    """Read on briefly after the last event. A stream that ends leaves its connection for the next call."""
    with suppress_and_log(TimeoutError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            async for _event in events:
                pass


Omitted = TypeVar("Omitted")
QUESTION_SECONDS, CONNECT_SECONDS, SILENCE_SECONDS = 3, 10, 600


def _certificates(provider: Provider) -> ssl.SSLContext:
    import httpx2

    # Plain HTTP needs no certificates, and loading them is slow. The bare context trusts none.
    if provider.base_url.startswith("http:"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not provider.ca_file:
        return httpx2.create_ssl_context()
    try:
        return ssl.create_default_context(cafile=os.path.expanduser(provider.ca_file))
    except OSError as error:
        message = _("Cannot read {path}: {reason}.")
        raise ProviderError(message.format(path=f"{provider.ca_file} (ssl_ca_cert)", reason=error.strerror)) from error


def http_client(kind: "type[AsyncClient]", provider: Provider) -> "AsyncClient":
    import httpx2

    proxy, verify = provider.proxy, _certificates(provider)
    try:
        # A redirect would carry the conversation to an address that the user never saw.
        return kind(follow_redirects=False, trust_env=False, proxy=proxy, verify=verify)
    except (ValueError, httpx2.InvalidURL):
        message = _("The proxy “{url}” cannot be used: it must be an http://, https:// or socks5:// address.")
        raise ProviderError(message.format(url=without_password(proxy or ""))) from None


def sdk_options(kind: "type[AsyncClient]", provider: Provider) -> dict[str, Any]:
    """Give the arguments that the constructors of both SDKs take alike."""
    import httpx2

    # Azure's addresses carry `?api-version=`, and the SDKs would append the path to that.
    base_url, _mark, query = provider.base_url.partition("?")
    return {
        "base_url": base_url.rstrip("/"),
        "default_query": dict(parse_qsl(query)),
        # Never empty, or the SDK would find a key of its own in the environment.
        "api_key": provider.key.value or "no-key",
        "http_client": http_client(kind, provider),
        "timeout": httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
        "max_retries": 0,
    }


def without_inherited(variable: str, key: str, omit: Omitted) -> dict[str, str | Omitted]:
    """Undo the headers that an SDK takes from the environment. They were meant for its maker alone."""
    lines = os.environ.get(variable, "").split("\n")
    names = ["OpenAI-Organization", "OpenAI-Project", *(line.split(":")[0].strip() for line in lines if ":" in line)]
    return {name: f"Bearer {key}" if name.lower() == "authorization" else omit for name in names}


class OpenAIWire(Wire):
    """What the two protocols of OpenAI's SDK share."""

    sdk: ClassVar[str] = "openai"

    def __init__(self, provider: Provider) -> None:
        import openai

        self.status_error, self.connection_error = openai.APIStatusError, openai.APIConnectionError
        self._provider = provider
        options = sdk_options(openai.DefaultAsyncHttpxClient, provider)
        headers: dict[str, Any] = {}
        if provider.host != "api.openai.com":
            headers = without_inherited("OPENAI_CUSTOM_HEADERS", options["api_key"], openai.omit)
        self._client = openai.AsyncOpenAI(**options, default_headers={**headers, **provider.extra_headers})

    async def models(self, timeout: float) -> list[dict[str, Any]]:
        """List the models directly: `models.list` would first import all of the SDK's resources."""
        listed: Any = await self._client.get("/models", cast_to=object, options={"timeout": timeout})
        return [dict(model) for model in (listed if isinstance(listed, list) else listed["data"])]

    async def close(self) -> None:
        await self._client.close()
