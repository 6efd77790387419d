"""Anthropic Messages: the request body and the stream."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any, ClassVar

from hermes_tui.agent.builtin.turns import ModelTurn
from hermes_tui.agent.builtin.wire import protocol
from hermes_tui.agent.builtin.wire.protocol import ModelReply, StreamedCall, extend, number, word
from hermes_tui.config.endpoints import Provider
from hermes_tui.config.known_providers import is_hosted_at
from hermes_tui.config.models import family_output_limit, family_window
from hermes_tui.model.payload import parse_json

if TYPE_CHECKING:
    from anthropic import types
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

_THINKING = ("thinking", "redacted_thinking")
_CACHED: types.CacheControlEphemeralParam = {"type": "ephemeral"}
_MARKED_MESSAGES = 3
_AZURE_VERSION = "2025-04-15"


def _image(url: str) -> types.ContentBlockParam:
    if inline := re.fullmatch(r"(?is)data:(image/(?:png|jpe?g|gif|webp));base64,(.+)", url):
        media_type: Any = inline[1].lower().replace("jpg", "jpeg")
        return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": inline[2]}}
    if url.startswith("http"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {"type": "text", "text": "[image]"}


def _blocks(turn: ModelTurn, given: protocol.ModelInput) -> list[types.ContentBlockParam]:
    details = parse_json(turn.row.reasoning_details) if turn.row and turn.row.id > given.reasoning_after else None
    blocks_kept = details if isinstance(details, list) else []
    thinking: list[Any] = [each for each in blocks_kept if isinstance(each, dict) and each.get("type") in _THINKING]
    text: list[types.TextBlockParam] = [{"type": "text", "text": turn.text}] if turn.text else []
    calls: list[types.ToolUseBlockParam] = [
        {"type": "tool_use", "id": each.call.id, "name": each.call.name, "input": json.loads(each.call.arguments)}
        for each in turn.calls
    ]
    ordered = []
    for kind in given.block_order.get(turn.row.id, ()) if turn.row and thinking else ():
        source = thinking if kind in _THINKING else calls if kind == "tool_use" else text
        ordered += [source.pop(0)] if source else []
    return [*ordered, *thinking, *text, *map(_image, turn.images), *calls]


def _messages(given: protocol.ModelInput) -> list[types.MessageParam]:
    """Join the turns into messages that alternate, the user's first."""
    contents: list[list[Any]] = []
    for turn in given.turns:
        if (turn.role == "user") == (len(contents) % 2 == 0):
            contents.append([])
        contents[-1] += _blocks(turn, given)
        results: list[types.ToolResultBlockParam] = [
            {"type": "tool_result", "tool_use_id": each.call.id, "content": each.result} for each in turn.calls
        ]
        contents += [results] if results else []
    for *_earlier, last in contents[-_MARKED_MESSAGES:]:
        if last["type"] not in _THINKING:
            last["cache_control"] = _CACHED
    return [
        {"role": "assistant", "content": blocks} if at % 2 else {"role": "user", "content": blocks}
        for at, blocks in enumerate(contents)
    ]


def _ceiling(provider: Provider) -> int:
    """Give the most that the model can write. The protocol demands a limit, and Hermes sends this one."""
    limit = provider.output_limit or family_output_limit(provider.model)
    window = provider.context_length or family_window(provider.model)
    return window // 2 if 0 < window <= limit else limit


class MessagesWire(protocol.Wire):
    sdk: ClassVar[str] = "anthropic"

    def __init__(self, provider: Provider) -> None:
        import anthropic

        self.status_error, self.connection_error = anthropic.APIStatusError, anthropic.APIConnectionError
        options = protocol.sdk_options(anthropic.DefaultAsyncHttpxClient, provider)
        options["base_url"], key = options["base_url"].removesuffix("/v1"), options["api_key"]
        if is_hosted_at(provider.base_url, "azure.com"):
            options["default_query"].setdefault("api-version", _AZURE_VERSION)
        headers: dict[str, Any] = {}
        if provider.host != "api.anthropic.com":
            # The SDK sends the key as a bearer token, and some other makers' servers look only in X-Api-Key.
            headers = protocol.without_inherited("ANTHROPIC_CUSTOM_HEADERS", key, anthropic.omit) | {"X-Api-Key": key}
        self._client = anthropic.AsyncAnthropic(**options, default_headers={**headers, **provider.extra_headers})

    @staticmethod
    def body(provider: Provider, given: protocol.ModelInput) -> protocol.Body:
        request: MessageCreateParamsStreaming = {
            "model": provider.model,
            "max_tokens": provider.max_tokens or _ceiling(provider),
            "system": [{"type": "text", "text": given.system, "cache_control": _CACHED}],
            "messages": _messages(given),
            "stream": True,
        }
        if given.tools:
            request["tools"] = [
                {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
                for t in given.tools
            ]
        return {**provider.extra_body, **request}

    async def stream(self, body: bytes, reply: ModelReply) -> None:
        """Read the stream by hand. The SDK's accumulator would complete half a call's arguments into valid ones."""
        from anthropic import AsyncStream, types

        blocks: dict[str, StreamedCall | dict[str, Any]] = {}
        events_of = AsyncStream[types.RawMessageStreamEvent]
        async with await self._client.post(
            "/v1/messages", content=body, cast_to=types.Message, stream=True, stream_cls=events_of
        ) as events:
            reply.has_begun = True
            if whole := await protocol.unstreamed(events.response):
                _read_whole(types.Message.model_construct(**whole), reply)
                return
            async for event in events:
                if event.type == "message_start" and event.message:
                    _count(event.message.usage, reply)
                elif event.type == "content_block_start":
                    blocks[word(event.index)] = _start(event.content_block, reply)
                elif event.type == "content_block_delta":
                    _extend(blocks.get(word(event.index), {}), event.delta, reply)
                elif event.type == "message_delta":
                    _count(event.usage, reply)
                    if event.delta.stop_reason:
                        _end(event.delta.stop_reason, reply)
                elif event.type == "message_stop":
                    reply.end("end_turn")
                    await protocol.let_close(events)
                    return

    async def models(self, timeout: float) -> list[dict[str, Any]]:
        listed: Any = await self._client.get(
            "/v1/models", cast_to=object, options={"timeout": timeout, "params": {"limit": 1000}}
        )
        return [dict(model) for model in listed["data"]]

    async def close(self) -> None:
        await self._client.close()


def _read_whole(message: types.Message, reply: ModelReply) -> None:
    _count(message.usage, reply)
    for block in message.content:
        _start(block, reply)
    _end(message.stop_reason or "end_turn", reply)


def _end(reason: str, reply: ModelReply) -> None:
    """End the reply. Anthropic adds reasons over time, so an unknown one voids the calls."""
    reply.end(reason, otherwise="broken" if reply.calls else "done")


def _count(reported: types.Usage | types.MessageDeltaUsage | None, reply: ModelReply) -> None:
    """Note the tokens. The counts are cumulative: later ones replace earlier ones."""
    if reported:
        reply.usage = reply.usage._replace(
            input=number(reported.input_tokens) or reply.usage.input,
            output=number(reported.output_tokens) or reply.usage.output,
            cache_read=number(reported.cache_read_input_tokens) or reply.usage.cache_read,
            cache_write=number(reported.cache_creation_input_tokens) or reply.usage.cache_write,
        )


def _start(block: types.ContentBlock, reply: ModelReply) -> StreamedCall | dict[str, Any]:
    reply.block_order.append(block.type)
    if block.type == "tool_use":
        reply.calls.append(StreamedCall(block.id, block.name, block.input))
        return reply.calls[-1]
    if block.type in _THINKING:
        reply.add_reasoning(getattr(block, "thinking", None))
        reply.reasoning_details.append(block.to_dict(warnings=False))
        return reply.reasoning_details[-1]
    if block.type == "text":
        reply.add_text(block.text)
    return {}


def _extend(block: StreamedCall | dict[str, Any], delta: types.RawContentBlockDelta, reply: ModelReply) -> None:
    if delta.type == "text_delta":
        reply.add_text(delta.text)
    elif isinstance(block, StreamedCall):
        block.add_arguments(delta.partial_json if delta.type == "input_json_delta" else "")
    elif delta.type == "thinking_delta":
        reply.add_reasoning(delta.thinking)
        extend(block, "thinking", delta.thinking)
    elif delta.type == "signature_delta":
        extend(block, "signature", delta.signature)
