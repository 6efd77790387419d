"""Chat Completions: the request body, with each provider's rules, and the stream."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from hermes_tui.agent.builtin.repair import ModelTurn
from hermes_tui.agent.builtin.wire import protocol
from hermes_tui.agent.builtin.wire.reply import ModelReply, StreamedCall, number
from hermes_tui.config.provider import Provider
from hermes_tui.history.payload import parse_json
from hermes_tui.history.usage import Usage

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


def _is_openrouter(provider: Provider) -> bool:
    return provider.name == "openrouter" or provider.host.endswith("openrouter.ai")


def _needs_reasoning_content(provider: Provider) -> bool:
    """DeepSeek and Kimi demand the field; Mistral, Groq and Cerebras reject it, whatever model they host."""
    if _ECHOING.search(f"{provider.name} {provider.host}"):
        return True
    rejecting = _is_openrouter(provider) or re.search(r"mistral|groq|cerebras", provider.host)
    return not rejecting and _ECHOING.search(provider.model) is not None


class _Dialect(NamedTuple):
    gemini: bool
    openrouter: bool
    needs_reasoning_content: bool


def _calls(turn: ModelTurn, dialect: _Dialect) -> Iterator[_SentCall]:
    for position, call in enumerate(each.call for each in turn.calls):
        sent: _SentCall = {
            "id": call.id,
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
    dialect = _Dialect(gemini, _is_openrouter(provider), _needs_reasoning_content(provider))
    yield {"role": "system", "content": given.system}
    for turn in given.turns:
        if turn.role == "assistant":
            yield _assistant(turn, dialect, given.reasoning_after)
            for each in turn.calls:
                yield {"role": "tool", "tool_call_id": each.call.id, "content": each.result}
        elif turn.images:
            parts: list[chat.ChatCompletionContentPartParam] = (
                [{"type": "text", "text": turn.text}] if turn.text else []
            )
            parts.extend({"type": "image_url", "image_url": {"url": url}} for url in turn.images)
            yield {"role": "user", "content": parts}
        else:
            yield {"role": "user", "content": turn.text}


class ChatWire(protocol.Wire):
    def __init__(self, provider: Provider) -> None:
        import openai

        self.status_error, self.connection_error = openai.APIStatusError, openai.APIConnectionError
        key = protocol.api_key(provider)
        headers: dict[str, Any] = {}
        if provider.host != "api.openai.com":
            headers = protocol.without_inherited("OPENAI_CUSTOM_HEADERS", key, openai.omit)
        self._client = openai.AsyncOpenAI(
            base_url=provider.base_url,
            api_key=key,
            http_client=protocol.http_client(openai.DefaultAsyncHttpxClient, provider),
            timeout=openai.Timeout(protocol.SILENCE_SECONDS, connect=protocol.CONNECT_SECONDS),
            default_headers={**headers, **provider.extra_headers},
        )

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
        if provider.max_tokens:
            is_openai = provider.name == "openai-api" or provider.host == "api.openai.com"
            request["max_completion_tokens" if is_openai else "max_tokens"] = provider.max_tokens
        caches = _is_openrouter(provider) and "claude" in provider.model.lower()
        return {**provider.extra_body, **request, **({"cache_control": {"type": "ephemeral"}} if caches else {})}

    async def stream(self, body: bytes, reply: ModelReply) -> None:
        """Not with `create`, which copies the history first: 0.4 s for 2,000 messages."""
        from openai import AsyncStream
        from openai.types.chat import ChatCompletionChunk as Chunk

        calls: dict[int, StreamedCall] = {}
        async with await self._client.post(
            "/chat/completions", content=body, cast_to=Chunk, stream=True, stream_cls=AsyncStream[Chunk]
        ) as chunks:
            reply.has_begun = True
            if whole := await protocol.unstreamed(chunks.response):
                _read(Chunk.model_construct(**whole), reply, calls)
            async for chunk in chunks:
                _read(chunk, reply, calls)

    async def models(self) -> list[str]:
        page = await self._client.with_options(max_retries=0, timeout=protocol.CONNECT_SECONDS).models.list()
        return [str(model.id) for model in page.data if model.id]

    async def close(self) -> None:
        await self._client.close()


def _read(chunk: chat.ChatCompletionChunk, reply: ModelReply, calls: dict[int, StreamedCall]) -> None:
    """The SDK checks nothing: a missing field is None, and one that OpenAI lacks is there as plain JSON."""
    if chunk.usage and chunk.usage.to_dict(warnings=False):  # Some send an empty one with every chunk.
        reply.usage = _usage(chunk.usage)
        reply.is_finished |= not (chunk.choices or reply.finish_reason == "error")
    if not chunk.choices:
        return
    from openai.types import CompletionUsage
    from openai.types.chat.chat_completion_chunk import ChoiceDelta

    choice = chunk.choices[0]
    if not chunk.usage and (usage := getattr(choice, "usage", None)):
        reply.usage = _usage(CompletionUsage.model_construct(**usage))
    _add_delta(choice.delta or ChoiceDelta.model_construct(**getattr(choice, "message", None) or {}), reply, calls)
    if choice.finish_reason:
        reply.finish_reason, reply.is_finished = choice.finish_reason, str(choice.finish_reason) != "error"


def _usage(reported: CompletionUsage) -> Usage:
    prompt, completion = reported.prompt_tokens_details, reported.completion_tokens_details
    elsewhere = getattr(reported, "prompt_cache_hit_tokens", 0) or getattr(reported, "cached_tokens", 0)
    read, written = number((prompt and prompt.cached_tokens) or elsewhere), number(prompt and prompt.cache_write_tokens)
    uncached = max(0, number(reported.prompt_tokens) - read - written)
    reasoning = number(completion and completion.reasoning_tokens)
    return Usage(uncached, number(reported.completion_tokens), read, written, reasoning, api_calls=1)


def _add_delta(delta: ChoiceDelta, reply: ModelReply, calls: dict[int, StreamedCall]) -> None:
    extra = delta.model_extra or {}
    reply.add_reasoning(extra.get("reasoning_content") or extra.get("reasoning"))
    content: str | list[dict[str, str]] = delta.content or delta.refusal or ""  # Mistral sends a list of parts.
    reply.add_text(content if isinstance(content, str) else "".join(part.get("text", "") for part in content))
    for detail in extra.get("reasoning_details") or ():
        _add_detail(detail, reply.reasoning_details)
    for part in delta.tool_calls or ():
        _add_call(part, reply, calls)


def _add_detail(detail: dict[str, Any], details: list[dict[str, Any]]) -> None:
    last = details[-1] if details else {}
    if "data" in detail or any(last.get(name) != detail.get(name) for name in ("type", "index")):
        details.append(dict(detail))
        return
    for name, value in detail.items():
        if name in ("text", "summary"):
            last[name] = (last.get(name) or "") + (value or "")
        elif value:
            last[name] = value


def _add_call(part: ChoiceDeltaToolCall, reply: ModelReply, calls: dict[int, StreamedCall]) -> None:
    name, arguments = (part.function.name, part.function.arguments) if part.function else (None, None)
    call = calls.get(part.index)
    # Some servers give every call the same index, or none.
    if call is None or (part.id and call.id and part.id != call.id and name):
        call = calls[part.index] = StreamedCall()
        reply.calls.append(call)
    call.id, call.name = call.id or part.id or "", call.name or name or ""
    if arguments:
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
    call.extra_content = getattr(part, "extra_content", None) or call.extra_content
