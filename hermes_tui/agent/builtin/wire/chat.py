"""Chat Completions: the request body, with each provider's rules, and the stream."""

from __future__ import annotations

import hashlib
import re
import string
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from hermes_tui.agent.builtin.turns import ModelTurn
from hermes_tui.agent.builtin.wire import protocol
from hermes_tui.agent.builtin.wire.errors import StreamError
from hermes_tui.agent.builtin.wire.protocol import ModelReply, OpenAIWire, StreamedCall, extend, number, word
from hermes_tui.config.endpoints import Provider
from hermes_tui.config.known_providers import is_hosted_at
from hermes_tui.model.payload import parse_json
from hermes_tui.model.usage import Usage, with_cost

if TYPE_CHECKING:
    from openai.types import CompletionUsage, chat
    from openai.types.chat.chat_completion_chunk import ChoiceDelta, ChoiceDeltaToolCall
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.shared_params import FunctionDefinition

    class _SentCall(chat.ChatCompletionMessageFunctionToolCallParam, total=False):
        extra_content: object

    class _SentReply(chat.ChatCompletionAssistantMessageParam, total=False):
        reasoning_content: str
        reasoning_details: list[dict[str, Any]]


_SIGNATURE_PLACEHOLDER = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_ECHOING = re.compile(r"deepseek|kimi|moonshot|mimo", re.IGNORECASE)
_MISTRAL = re.compile(r"(mis|mix|codes|devs|magis|minis|pix|vox)tral", re.IGNORECASE)
_OPENAI_MODEL = re.compile(r"gpt-(4o|4\.1|5)|o[134]\b", re.IGNORECASE)
_ID_CHARACTERS = string.ascii_letters + string.digits
_AFTER_RESULTS = "[No reply followed these results.]"


def _is_openrouter(provider: Provider) -> bool:
    return provider.name == "openrouter" or is_hosted_at(provider.base_url, "openrouter.ai")


def _needs_reasoning_content(provider: Provider) -> bool:
    """Say whether to send `reasoning_content`. DeepSeek and Kimi demand it; Mistral, Groq and Cerebras reject it."""
    if _ECHOING.search(f"{provider.name} {provider.host}"):
        return True
    rejecting = _is_openrouter(provider) or re.search(r"mistral|groq|cerebras", provider.host)
    return not rejecting and _ECHOING.search(provider.model) is not None


class _Dialect(NamedTuple):
    gemini: bool
    openrouter: bool
    needs_reasoning_content: bool
    mistral: bool
    """Its rules are in its models' templates, so they hold wherever those are hosted."""

    def call_id(self, stored: str) -> str:
        """Adapt a call's id. Mistral takes nine letters and digits; a digest is stable, so caches keep hitting."""
        if not self.mistral or (len(stored) == 9 and stored.isalnum()):
            return stored
        digest = hashlib.sha256(stored.encode()).digest()
        return "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest[:9])


def _calls(turn: ModelTurn, dialect: _Dialect) -> Iterator[_SentCall]:
    for position, call in enumerate(each.call for each in turn.calls):
        sent: _SentCall = {
            "id": dialect.call_id(call.id),
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        if dialect.gemini and (call.extra_content or (position == 0 and not dialect.openrouter)):
            sent["extra_content"] = call.extra_content or _SIGNATURE_PLACEHOLDER
        yield sent


def _assistant(turn: ModelTurn, dialect: _Dialect, reasoning_after: float) -> _SentReply:
    message: _SentReply = {"role": "assistant", "content": turn.text or None}
    if turn.calls:
        message["tool_calls"] = list(_calls(turn, dialect))
    row = turn.row
    if dialect.needs_reasoning_content:
        message["reasoning_content"] = (row and (row.reasoning_content or (not turn.calls and row.reasoning))) or " "
    if dialect.openrouter and row and isinstance(details := parse_json(row.reasoning_details), list):
        # Signed or encrypted reasoning is valid only for the model that made it.
        usable = [
            detail
            for detail in details
            if isinstance(detail, dict)
            and str(detail.get("type")).startswith("reasoning.")
            and (row.id > reasoning_after or not (detail.get("signature") or detail.get("data")))
        ]
        if usable:
            message["reasoning_details"] = usable
    return message


def _messages(provider: Provider, given: protocol.ModelInput) -> Iterator[chat.ChatCompletionMessageParam]:
    gemini = provider.name == "gemini" or "gemini" in provider.model.lower()
    mistral = _MISTRAL.search(f"{provider.host} {provider.model}") is not None
    dialect = _Dialect(gemini, _is_openrouter(provider), _needs_reasoning_content(provider), mistral)
    yield {"role": "system", "content": given.system}
    follows_results = False
    for turn in given.turns:
        if mistral and follows_results and turn.role == "user":
            yield {"role": "assistant", "content": _AFTER_RESULTS}
        follows_results = bool(turn.calls)
        if turn.role == "assistant":
            yield _assistant(turn, dialect, given.reasoning_after)
            for each in turn.calls:
                yield {"role": "tool", "tool_call_id": dialect.call_id(each.call.id), "content": each.result}
        elif turn.images:
            parts: list[chat.ChatCompletionContentPartParam] = (
                [{"type": "text", "text": turn.text}] if turn.text else []
            )
            parts.extend({"type": "image_url", "image_url": {"url": url}} for url in turn.images)
            yield {"role": "user", "content": parts}
        else:
            yield {"role": "user", "content": turn.text}


def _limit_field(provider: Provider) -> Literal["max_tokens", "max_completion_tokens"]:
    is_openai = provider.name == "openai-api" or is_hosted_at(provider.base_url, "openai.com", "openai.azure.com")
    return "max_completion_tokens" if is_openai or _OPENAI_MODEL.match(provider.model) else "max_tokens"


class ChatWire(OpenAIWire):
    @staticmethod
    def body(provider: Provider, given: protocol.ModelInput) -> protocol.Body:
        request: CompletionCreateParamsStreaming = {
            "model": provider.model,
            "messages": list(_messages(provider, given)),
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if given.tools:
            request["tools"] = [
                {"type": "function", "function": cast("FunctionDefinition", tool)} for tool in given.tools
            ]
        if limit := protocol.optional_limit(provider):
            request[_limit_field(provider)] = limit
        caches = _is_openrouter(provider) and "claude" in provider.model.lower()
        return {**provider.extra_body, **request, **({"cache_control": {"type": "ephemeral"}} if caches else {})}

    async def stream(self, body: bytes, reply: ModelReply) -> None:
        """Post the body directly. The SDK's `create` copies the history first: 0.4 s for 2,000 messages."""
        from openai import AsyncStream
        from openai.types.chat import ChatCompletionChunk as Chunk

        reader = _ChatReader(reply, states_cost=_is_openrouter(self._provider))
        async with await self._client.post(
            "/chat/completions", content=body, cast_to=Chunk, stream=True, stream_cls=AsyncStream[Chunk]
        ) as chunks:
            reply.has_begun = True
            if whole := await protocol.unstreamed(chunks.response):
                reader.read(Chunk.model_construct(**whole))
            async for chunk in chunks:
                reader.read(chunk)
        if reader.ended_with_usage and not reply.ending:  # Some servers give no finish reason.
            reply.end("stop")


class _ChatReader:
    """Gathers the chunks of a reply. The SDK checks nothing: a missing field is None, and an extra one plain JSON."""

    def __init__(self, reply: ModelReply, *, states_cost: bool) -> None:
        self._reply = reply
        self._states_cost = states_cost
        self._calls: dict[str, StreamedCall] = {}
        self.ended_with_usage = False

    def read(self, chunk: chat.ChatCompletionChunk) -> None:
        self.ended_with_usage = False
        if chunk.usage and chunk.usage.model_fields_set:  # Some send an empty one with every chunk.
            self._count(chunk.usage)
            self.ended_with_usage = not chunk.choices
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        extra = choice.model_extra or {}
        if extra.get("usage") and not chunk.usage:
            from openai.types import CompletionUsage

            self._count(CompletionUsage.model_construct(**extra["usage"]))
        if choice.delta:
            self._add_delta(choice.delta)
        elif extra.get("message"):
            from openai.types.chat.chat_completion_chunk import ChoiceDelta

            self._add_delta(ChoiceDelta.model_construct(**extra["message"]))
        if extra.get("error"):  # OpenRouter's place for the error of the provider behind it.
            self._reply.end("error")
            raise StreamError(extra["error"])
        if choice.finish_reason:
            self._reply.end(choice.finish_reason)

    def _count(self, reported: CompletionUsage) -> None:
        usage, cost = _usage(reported), _charged(reported.model_extra or {}) if self._states_cost else None
        self._reply.usage = usage if cost is None else with_cost(usage, cost, 0, "actual")

    def _add_delta(self, delta: ChoiceDelta) -> None:
        reply, extra = self._reply, delta.model_extra or {}
        reply.add_reasoning(extra.get("reasoning_content") or extra.get("reasoning"))
        content: str | list[dict[str, str]] = delta.content or delta.refusal or ""  # Mistral sends a list of parts.
        reply.add_text("".join(part.get("text", "") for part in content) if isinstance(content, list) else content)
        if delta.refusal:
            reply.end("refusal")
        for detail in extra.get("reasoning_details") or ():
            _add_detail(detail, reply.reasoning_details)
        for part in delta.tool_calls or ():
            self._add_call(part)

    def _add_call(self, part: ChoiceDeltaToolCall) -> None:
        name, arguments = (word(part.function.name), part.function.arguments) if part.function else ("", None)
        call, call_id = self._calls.get(word(part.index)), word(part.id)
        # Some servers give every call the same index, or none.
        if call is None or (call_id and call.id and call_id != call.id and name):
            call = self._calls[word(part.index)] = StreamedCall()
            self._reply.calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.add_arguments(arguments)
        call.extra_content = getattr(part, "extra_content", None) or call.extra_content


def _usage(reported: CompletionUsage) -> Usage:
    prompt, completion = reported.prompt_tokens_details, reported.completion_tokens_details
    elsewhere = getattr(reported, "prompt_cache_hit_tokens", 0) or getattr(reported, "cached_tokens", 0)
    read, written = number((prompt and prompt.cached_tokens) or elsewhere), number(prompt and prompt.cache_write_tokens)
    sent, output = number(reported.prompt_tokens), number(reported.completion_tokens)
    # Gemini bills its thinking as output, and counts it only in the total.
    thinking = max(0, number(reported.total_tokens) - sent - output) if sent else 0
    reasoning = number(completion and completion.reasoning_tokens) or thinking
    return Usage(max(0, sent - read - written), output + thinking, read, written, reasoning, api_calls=1)


def _charged(usage: dict[str, Any]) -> float | None:
    """Give what OpenRouter charged. With the user's own key at the provider behind it, `cost` is only its fee."""
    details = usage.get("cost_details") if usage.get("is_byok") else None
    amounts = [usage.get("cost"), (details.get("upstream_inference_cost") or 0) if isinstance(details, dict) else 0]
    dollars = [float(amount) for amount in amounts if isinstance(amount, int | float) and 0 <= amount < 1e6]
    return sum(dollars) if len(dollars) == len(amounts) else None


def _add_detail(detail: dict[str, Any], details: list[dict[str, Any]]) -> None:
    last = details[-1] if details else None
    if last is None or "data" in detail or any(last.get(name) != detail.get(name) for name in ("type", "index")):
        details.append(dict(detail))
        return
    for name, value in detail.items():
        if name in ("text", "summary"):
            extend(last, name, value or "")
        elif value:
            last[name] = value
