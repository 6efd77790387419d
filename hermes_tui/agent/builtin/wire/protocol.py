"""What each provider protocol implements, and the rules of HTTP that they share."""

import json
import os
import re
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from hermes_tui.agent.builtin.repair import ModelTurn
from hermes_tui.agent.builtin.tools.registry import ToolDefinition
from hermes_tui.agent.builtin.wire.reply import ModelReply
from hermes_tui.config.provider import Provider

if TYPE_CHECKING:
    import anthropic
    import openai
    from httpx2 import AsyncClient, Response

Body = dict[str, Any]
HttpClient = TypeVar("HttpClient", bound="AsyncClient")
Omitted = TypeVar("Omitted")
CONNECT_SECONDS, SILENCE_SECONDS = 10, 600
_OUT_OF_CREDIT = re.compile(rb"insufficient_quota|credit balance|Insufficient Balance")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class ModelInput:
    system: str
    turns: Sequence[ModelTurn]
    tools: Sequence[ToolDefinition]
    reasoning_after: float
    """Signed reasoning is bound to everything before it, so only that of later rows goes back."""
    block_order: Mapping[int, Sequence[str]]


class Wire(Protocol):
    status_error: "type[openai.APIStatusError | anthropic.APIStatusError]"
    connection_error: type[Exception]

    def __init__(self, provider: Provider) -> None:
        """Only this imports the SDK."""

    @staticmethod
    def body(provider: Provider, given: ModelInput) -> Body: ...

    async def stream(self, body: bytes, reply: ModelReply) -> None:
        """Post the body as it is, and fill `reply`. The SDK's errors pass through."""

    async def models(self) -> list[str]: ...

    async def close(self) -> None: ...


async def _never_retry_an_empty_account(response: "Response") -> None:
    if response.status_code == 429 and _OUT_OF_CREDIT.search(await response.aread()):
        response.headers["x-should-retry"] = "false"


def http_client(kind: type[HttpClient], provider: Provider) -> HttpClient:
    is_plain_local = provider.host in _LOOPBACK and provider.base_url.startswith("http:")
    return kind(
        # A redirect would carry the conversation to an address that the user never saw.
        follow_redirects=False,
        trust_env=provider.host not in _LOOPBACK,
        # Plain HTTP on this machine needs no certificates, and loading them is slow. This context trusts none.
        verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain_local else True,
        event_hooks={"response": [_never_retry_an_empty_account]},
    )


def api_key(provider: Provider) -> str:
    """Never empty, or the SDK would find one of its own in the environment."""
    return provider.key.value or "no-key"


def without_inherited(variable: str, key: str, omit: Omitted) -> dict[str, str | Omitted]:
    """Undoes the headers that an SDK takes from the environment. They were meant for its maker alone."""
    lines = os.environ.get(variable, "").split("\n")
    names = ["OpenAI-Organization", "OpenAI-Project", *(line.split(":")[0].strip() for line in lines if ":" in line)]
    return {name: f"Bearer {key}" if name.lower() == "authorization" else omit for name in names}


async def unstreamed(response: "Response") -> Body | None:
    """The whole answer of a server that ignores `stream`."""
    if "json" not in response.headers.get("content-type", ""):
        return None
    whole: Body = json.loads(await response.aread())
    if "error" in whole:
        raise ValueError(whole["error"])
    return whole
