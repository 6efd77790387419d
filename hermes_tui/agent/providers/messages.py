"""Anthropic Messages: the request body and the stream."""

import json
import re
from collections.abc import Callable, Mapping, Sequence

from hermes_tui.agent.events import Event, ReasoningDelta, TextDelta
from hermes_tui.agent.providers.reply import Json, Reply, number
from hermes_tui.agent.repair import Turn
from hermes_tui.config.provider import Provider
from hermes_tui.history.payload import parse_json

_THINKING = ("thinking", "redacted_thinking")
_CACHED = {"cache_control": {"type": "ephemeral"}}
_MARKED_MESSAGES = 3
_DEFAULT_MAX_TOKENS = 8192
_FINISH_REASONS = {"max_tokens": "length", "model_context_window_exceeded": "overflow"}
_COUNTERS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
}


def _image(url: str) -> Json:
    if inline := re.fullmatch(r"data:(image/(?:png|jpeg|gif|webp));base64,(.+)", url, re.DOTALL):
        return {"type": "image", "source": {"type": "base64", "media_type": inline[1], "data": inline[2]}}
    if url.startswith("http"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {"type": "text", "text": "[image]"}


def _blocks(turn: Turn, reasoning_after: float, block_order: Mapping[int, Sequence[str]]) -> list[Json]:
    details = parse_json(turn.row.reasoning_details) if turn.row and turn.row.id > reasoning_after else None
    blocks_kept = details if isinstance(details, list) else []
    thinking = [each for each in blocks_kept if isinstance(each, dict) and each.get("type") in _THINKING]
    text: list[Json] = [{"type": "text", "text": turn.text}] if turn.text else []
    calls: list[Json] = [
        {"type": "tool_use", "id": each.call.id, "name": each.call.name, "input": json.loads(each.call.arguments)}
        for each in turn.calls
    ]
    ordered = []
    for kind in block_order.get(turn.row.id, ()) if turn.row and thinking else ():
        source = thinking if kind in _THINKING else calls if kind == "tool_use" else text
        ordered += [source.pop(0)] if source else []
    return [*ordered, *thinking, *text, *map(_image, turn.images), *calls]


def body(
    provider: Provider,
    system: str,
    turns: Sequence[Turn],
    tools: Sequence[Json],
    reasoning_after: float,
    block_order: Mapping[int, Sequence[str]],
) -> Json:
    """Thinking blocks are bound to everything before them, so only those after `reasoning_after` go back."""
    messages: list[Json] = []
    for turn in turns:
        blocks = _blocks(turn, reasoning_after, block_order)
        if messages and messages[-1]["role"] == turn.role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": turn.role, "content": blocks})
        if turn.calls:
            results = [
                {"type": "tool_result", "tool_use_id": each.call.id, "content": each.result} for each in turn.calls
            ]
            messages.append({"role": "user", "content": results})
    for message in messages[-_MARKED_MESSAGES:]:
        if message["content"][-1]["type"] not in _THINKING:
            message["content"][-1] = {**message["content"][-1], **_CACHED}
    request: Json = {
        "model": provider.model,
        "max_tokens": provider.max_tokens
        or min(_DEFAULT_MAX_TOKENS, provider.context_length // 4 or _DEFAULT_MAX_TOKENS),
        "system": [{"type": "text", "text": system, **_CACHED}],
        "messages": messages,
        "stream": True,
    }
    if tools:
        request["tools"] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]} for t in tools
        ]
    return {**provider.extra_body, **request}


class Reader:
    def __init__(self, reply: Reply, emit: Callable[[Event], None]) -> None:
        self._reply = reply
        self._emit = emit
        self._blocks: dict[object, Json] = {}
        self.finished = False

    def read(self, event: Json) -> None:
        reply, kind = self._reply, event.get("type")
        if kind == "content_block_start":
            self._start(event.get("index"), dict(event["content_block"]))
        elif kind == "content_block_delta":
            self._extend(self._blocks.get(event.get("index"), {}), event["delta"])
        elif (
            kind == "content_block_stop"
            and (call := self._blocks.get(event.get("index"), {})).get("type") == "function"
        ):
            call["function"]["arguments"] = call["function"]["arguments"] or "{}"
        elif kind == "message_delta" and (stop := event["delta"].get("stop_reason")):
            reply.finish_reason, self.finished = _FINISH_REASONS.get(stop, "stop"), True
        # The counts are cumulative: later ones replace earlier ones.
        reported = (event.get("message") or event).get("usage") or {}
        counts = {ours: number(reported[theirs]) for theirs, ours in _COUNTERS.items() if reported.get(theirs)}
        reply.usage = reply.usage._replace(**counts)

    def _start(self, index: object, block: Json) -> None:
        self._reply.block_order.append(block["type"])
        if block["type"] == "tool_use":
            arguments = json.dumps(block["input"]) if block.get("input") else ""
            block = {
                "id": block.get("id"),
                "type": "function",
                "function": {"name": block["name"], "arguments": arguments},
            }
            self._reply.calls.append(block)
        elif block["type"] in _THINKING:
            self._reply.reasoning_details.append(block)
        elif block.get("text"):
            self._extend(block, {"text": block["text"]})
        self._blocks[index] = block

    def _extend(self, block: Json, delta: Json) -> None:
        if text := delta.get("text"):
            self._reply.text += text
            self._emit(TextDelta(text))
        if thought := delta.get("thinking"):
            self._reply.reasoning += thought
            self._emit(ReasoningDelta(thought))
        for name in ("thinking", "signature"):
            if name in delta:
                block[name] = block.get(name, "") + delta[name]
        if "partial_json" in delta and "function" in block:
            block["function"]["arguments"] += delta["partial_json"]
