"""What all provider protocols share: the reply that they fill as it streams, their interface, and the HTTP rules."""

import asyncio
import json
import os
import secrets
import ssl
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from io import StringIO
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeVar
from urllib.parse import parse_qsl

from hermes_tui.agent.builtin.tools.registry import ToolDefinition
from hermes_tui.agent.builtin.turns import ModelTurn
from hermes_tui.agent.builtin.wire.errors import ProviderError, StreamError
from hermes_tui.agent.events import Event, ReasoningDelta, TextDelta
from hermes_tui.config.endpoints import Provider, without_password
from hermes_tui.config.known_providers import KNOWN
from hermes_tui.model.records import Row
from hermes_tui.model.usage import Usage, total
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    import anthropic
    import openai
    from httpx2 import AsyncClient, Response


Ending = Literal["done", "cut", "full", "refused", "broken"]
"""`cut` is the output limit, and `full` the window."""
_ENDINGS: dict[Ending, str] = {
    "cut": "length max_tokens max_output_tokens",
    "full": "model_context_window_exceeded model_length",
    "refused": "content_filter refusal sensitive safety recitation prohibited_content",
    "broken": "error network_error insufficient_system_resource abort pause_turn malformed_function_call "
    "schema_enforcement_failed",
    "done": "stop end_turn stop_sequence tool_use tool_calls",
}


def number(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def word(value: object) -> str:
    """Read an id or a name as text. Some servers count their calls in numbers."""
    return str(value) if isinstance(value, str | int) and not isinstance(value, bool) else ""


def extend(fields: dict[str, Any], name: str, piece: str) -> None:
    """Add to a text that arrives in pieces. Joining them each time would take quadratic time."""
    if not isinstance(text := fields.get(name), StringIO):
        fields[name] = StringIO()
        fields[name].write(text or "")
    fields[name].write(piece)


def _cell(items: list[dict[str, Any]]) -> str | None:
    return json.dumps(items, default=StringIO.getvalue) if items else None


class StreamedCall:
    def __init__(self, call_id: object = "", name: object = "", arguments: object = "") -> None:
        self.id, self.name = word(call_id), word(name)
        self.extra_content: object = None
        self._arguments = StringIO()
        self.add_arguments(arguments)

    def add_arguments(self, piece: object) -> None:
        if piece:
            self._arguments.write(piece if isinstance(piece, str) else json.dumps(piece))

    def stored(self) -> dict[str, object]:
        """Give the call in Chat Completions' form, which is how Hermes stores it."""
        function = {"name": self.name, "arguments": self._arguments.getvalue() or "{}"}
        call = {"id": self.id, "type": "function", "function": function}
        return {**call, **({"extra_content": self.extra_content} if self.extra_content else {})}


@dataclass
class ModelReply:
    emit: Callable[[Event], None] = lambda event: None
    reasoning_details: list[dict[str, Any]] = field(default_factory=list)
    """As the provider wrote them, since they go back to it. So do Responses' two kinds of item."""
    reasoning_items: list[dict[str, Any]] = field(default_factory=list)
    message_items: list[dict[str, Any]] = field(default_factory=list)
    calls: list[StreamedCall] = field(default_factory=list)
    block_order: list[str] = field(default_factory=list)
    """The types of a Messages reply's blocks. Hermes' layout has no place for the order of thinking among calls."""
    usage: Usage = field(default_factory=lambda: Usage(api_calls=1))
    """Of the latest attempt. It has a cost only if the provider states what it charged."""
    has_begun: bool = False
    """The provider has accepted the request."""
    ending: Ending | None = None
    stop_reason: str = ""
    """The provider's word for the ending."""
    _text: StringIO = field(default_factory=StringIO)
    _reasoning: StringIO = field(default_factory=StringIO)
    _earlier_usage: list[Usage] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def reasoning(self) -> str:
        return self._reasoning.getvalue()

    @property
    def has_content(self) -> bool:
        return bool(self._text.tell() or self._reasoning.tell() or self.calls)

    @property
    def spent(self) -> Usage:
        """The usage of all attempts, also of those that came to nothing."""
        latest = [self.usage] if self.usage.tokens or not self._earlier_usage else []
        return total([*self._earlier_usage, *latest])

    def add_text(self, text: str | None) -> None:
        if text:
            self._text.write(text)
            self.emit(TextDelta(text))

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self._reasoning.write(text)
            self.emit(ReasoningDelta(text))

    def end(self, reason: object, otherwise: Ending = "done") -> None:
        """Note why the reply ended. Servers have many words for a plain stop, and a failure stands whatever follows."""
        if self.ending not in (None, "done"):
            return
        if isinstance(reason, str):
            last_word = reason.rpartition(" ")[2].lower()  # Gemini: `function_call_filter: MALFORMED_FUNCTION_CALL`
            first_word = reason.partition(":")[0].lower()
            found = (ending for ending, words in _ENDINGS.items() if {first_word, last_word} & set(words.split()))
            self.ending, self.stop_reason = next(found, otherwise), reason
        else:
            self.ending, self.stop_reason = "broken", json.dumps(reason, default=str)

    def start_over(self) -> None:
        """Forget the blocks that an attempt opened before it failed with no content."""
        self._earlier_usage += [self.usage] if self.usage.tokens else []
        self.reasoning_details, self.reasoning_items, self.message_items, self.block_order = [], [], [], []
        self.usage, self.has_begun, self.ending, self.stop_reason = Usage(api_calls=1), False, None, ""

    def row(self) -> Row:
        seen: set[str] = set()
        for call in self.calls:
            call.id = call.id if call.id and call.id not in seen else f"call_{secrets.token_hex(8)}"
            seen.add(call.id)
        return Row(
            0,
            "assistant",
            self.text,
            tool_calls=_cell([call.stored() for call in self.calls]),
            reasoning=self.reasoning or None,
            reasoning_content=self.reasoning or None,
            reasoning_details=_cell(self.reasoning_details),
            codex_reasoning_items=_cell(self.reasoning_items),
            codex_message_items=_cell(self.message_items),
            finish_reason="tool_calls" if self.calls else "stop",
        )

    def partial_row(self, finish_reason: str) -> Row | None:
        """Give the row for a reply that did not finish. Its calls are left out, since any may be half written."""
        if not (self.text.strip() or self.reasoning.strip()):
            return None
        return Row(0, "assistant", self.text, reasoning=self.reasoning or None, finish_reason=finish_reason)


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
