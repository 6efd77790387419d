"""What each provider protocol implements."""

import asyncio
import json
from collections.abc import AsyncIterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from hermes_tui.agent.builtin.repair import ModelTurn
from hermes_tui.agent.builtin.tools.registry import ToolDefinition
from hermes_tui.agent.builtin.wire.errors import StreamError
from hermes_tui.agent.builtin.wire.reply import ModelReply, number
from hermes_tui.config.known_providers import KNOWN
from hermes_tui.config.provider import Provider
from hermes_tui.system.log import suppress_and_log

if TYPE_CHECKING:
    import anthropic
    import openai
    from httpx2 import Response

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
    sdk: ClassVar[str]
    """The module that connecting imports."""
    status_error: "type[openai.APIStatusError | anthropic.APIStatusError]"
    connection_error: type[Exception]

    def __init__(self, provider: Provider) -> None:
        """Only this imports the SDK."""

    @staticmethod
    def body(provider: Provider, given: ModelInput) -> Body: ...

    async def stream(self, body: bytes, reply: ModelReply) -> None:
        """Post the body as it is, and fill `reply`. The SDK's errors pass through."""

    async def models(self, timeout: float) -> list[dict[str, Any]]:
        """What the endpoint says of each model that it offers."""

    async def close(self) -> None: ...


def optional_limit(provider: Provider) -> int:
    """The output limit for a protocol that needs none. Zero leaves it to the server."""
    usual = KNOWN[provider.name].max_tokens if provider.name in KNOWN else 0
    return provider.max_tokens or min(usual, provider.output_limit or usual)


def asked_limit(body: Body) -> int:
    return max(number(body.get(name)) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"))


async def unstreamed(response: "Response") -> Body | None:
    """The whole answer of a server that ignores `stream`."""
    if "json" not in response.headers.get("content-type", ""):
        return None
    whole: Body = json.loads(await response.aread())
    if whole.get("error"):
        raise StreamError(whole)
    return whole


async def let_close(events: AsyncIterable[object]) -> None:
    """After the last event. A stream read to its end leaves the connection for the next call, but not all end."""
    with suppress_and_log(TimeoutError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            async for _event in events:
                pass
