"""OpenAI's Responses, stateless: the request body and the stream."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from hermes_tui.agent.builtin.turns import ModelTurn
from hermes_tui.agent.builtin.wire import protocol
from hermes_tui.agent.builtin.wire.errors import StreamError
from hermes_tui.agent.builtin.wire.protocol import ModelReply, OpenAIWire, StreamedCall, number
from hermes_tui.config.endpoints import Provider
from hermes_tui.model.payload import parse_json
from hermes_tui.model.usage import Usage

if TYPE_CHECKING:
    from openai.types import responses
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

# These answer 400 when asked for encrypted reasoning.
_WITHOUT_REASONING = re.compile(r"(^|[/:])(chat)?gpt-[34]|gpt-5-chat", re.IGNORECASE)
_SMALLEST_LIMIT = 16
_PHASES = ("commentary", "final_answer")
_ISSUER = "_issuer_kind"
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


def _issuer(provider: Provider) -> str:
    """Name who can decrypt a reasoning item, in Hermes' words."""
    is_xai = provider.name == "xai" or provider.host == "api.x.ai"
    return "xai_responses" if is_xai else f"other:{provider.shown_url}"


def _items(cell: str | None) -> list[dict[str, Any]]:
    stored = parse_json(cell)
    return [item for item in stored if isinstance(item, dict)] if isinstance(stored, list) else []


def _said(item: dict[str, Any]) -> str:
    parts = item.get("content")
    texts = (part.get("text") for part in parts if isinstance(part, dict)) if isinstance(parts, list) else ()
    return "".join(text for text in texts if isinstance(text, str))


def _assistant_messages(turn: ModelTurn) -> Iterator[responses.EasyInputMessageParam]:
    """Give a reply's messages, each with its `phase`. Stored items that no longer match the text are dropped."""
    items = [item for item in _items(turn.row.codex_message_items if turn.row else None) if _said(item).strip()]
    if "".join("".join(map(_said, items)).split()) != "".join(turn.text.split()):
        items = [{"content": [{"text": turn.text}]}]
    for item in items:
        # OpenAI infers the type, but llama.cpp does not.
        message: responses.EasyInputMessageParam = {"type": "message", "role": "assistant", "content": _said(item)}
        if item.get("phase") in _PHASES:
            message["phase"] = item["phase"]
        yield message


def _reasoning(turn: ModelTurn, issuer: str) -> Iterator[responses.ResponseReasoningItemParam]:
    for item in _items(turn.row.codex_reasoning_items if turn.row else None):
        if item.get(_ISSUER) == issuer and isinstance(sealed := item.get("encrypted_content"), str):
            # With no id: the provider would look one up, and it has stored nothing.
            sent = {"type": "reasoning", "encrypted_content": sealed, "summary": item.get("summary") or []}
            yield cast("responses.ResponseReasoningItemParam", sent)


def _input(provider: Provider, given: protocol.ModelInput) -> Iterator[responses.ResponseInputItemParam]:
    for turn in given.turns:
        if turn.role == "assistant":
            if turn.row and turn.row.id > given.reasoning_after:
                yield from _reasoning(turn, _issuer(provider))
            yield from _assistant_messages(turn)
            for call in (each.call for each in turn.calls):
                yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for each in turn.calls:
                yield {"type": "function_call_output", "call_id": each.call.id, "output": each.result}
        elif turn.images:
            parts: responses.ResponseInputMessageContentListParam = (
                [{"type": "input_text", "text": turn.text}] if turn.text else []
            )
            parts.extend({"type": "input_image", "image_url": url, "detail": "auto"} for url in turn.images)
            yield {"role": "user", "content": parts}
        else:
            yield {"role": "user", "content": turn.text}


class ResponsesWire(OpenAIWire):
    @staticmethod
    def body(provider: Provider, given: protocol.ModelInput) -> protocol.Body:
        request: ResponseCreateParamsStreaming = {
            "model": provider.model,
            "instructions": given.system,
            "input": list(_input(provider, given)),
            "stream": True,
            "store": False,  # Otherwise the provider keeps the conversation.
        }
        if not _WITHOUT_REASONING.search(provider.model):
            request["include"] = ["reasoning.encrypted_content"]
        if given.tools:
            request["tools"] = [
                cast("responses.FunctionToolParam", {"type": "function", **tool, "strict": False})
                for tool in given.tools
            ]
        if limit := protocol.optional_limit(provider):
            request["max_output_tokens"] = max(_SMALLEST_LIMIT, limit)
        return {**provider.extra_body, **request}

    async def stream(self, body: bytes, reply: ModelReply) -> None:
        from openai import AsyncStream
        from openai.types import responses

        reader = _ResponsesReader(reply, _issuer(self._provider))
        events_of = AsyncStream[responses.ResponseStreamEvent]
        async with await self._client.post(
            "/responses", content=body, cast_to=responses.Response, stream=True, stream_cls=events_of
        ) as events:
            reply.has_begun = True
            if whole := await protocol.unstreamed(events.response):
                reader.finish(responses.Response.model_construct(**whole))
                return
            async for event in events:
                if reader.read(event):
                    await protocol.let_close(events)
                    return


class _ResponsesReader:
    """Gathers a reply: text from the deltas, and all else from whole items."""

    def __init__(self, reply: ModelReply, issuer: str) -> None:
        self._reply = reply
        self._issuer = issuer
        self._has_items = False
        self._is_cut = False
        self._has_text = False
        self._message_was_streamed = False
        self._separator = ""

    def read(self, event: responses.ResponseStreamEvent) -> bool:
        """Take in one event, and say whether it was the last."""
        if event.type == "response.output_text.delta":
            self._say(event.delta)
        elif event.type == "response.refusal.delta":
            self._say(event.delta)
            self._reply.end("refusal")
        elif event.type in _REASONING_DELTAS:
            self._reply.add_reasoning(getattr(event, "delta", None))
        elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
            self._reply.add_reasoning("\n\n")
        elif event.type == "response.output_item.done":
            self._take(event.item)
        elif event.type == "error":
            raise StreamError(event.to_dict(warnings=False))
        elif (
            event.type == "response.completed" or event.type == "response.incomplete" or event.type == "response.failed"
        ):
            self.finish(event.response, event.type.removeprefix("response."))
            return True
        return False

    def _say(self, text: str) -> None:
        if text:
            self._reply.add_text(self._separator + text)
            self._separator, self._has_text, self._message_was_streamed = "", True, True

    def _take(self, item: responses.ResponseOutputItem) -> None:
        reply, self._has_items = self._reply, True
        if item.type == "function_call":
            reply.calls.append(StreamedCall(item.call_id, item.name, item.arguments))
        elif item.type == "reasoning" and item.encrypted_content:
            summary = [{"type": "summary_text", "text": part.text} for part in item.summary or ()]
            sealed = {"type": "reasoning", "encrypted_content": item.encrypted_content, "summary": summary}
            reply.reasoning_items.append({**sealed, _ISSUER: self._issuer})
        elif item.type == "message":
            self._take_message(item)
        if getattr(item, "status", None) == "incomplete":
            self._is_cut = True

    def _take_message(self, item: responses.ResponseOutputMessage) -> None:
        parts = item.content or []
        text = "".join((part.refusal if part.type == "refusal" else part.text) or "" for part in parts)
        if not self._message_was_streamed:
            self._say(text)
        self._separator, self._message_was_streamed = "\n\n" if self._has_text else "", False
        if any(part.type == "refusal" for part in parts):
            self._reply.end("refusal")
        stored = {"type": "message", "role": "assistant", "status": "completed"}
        content = [{"type": "output_text", "text": text}]
        phase = {"phase": item.phase} if item.phase in _PHASES else {}
        self._reply.message_items.append({**stored, "content": content, **phase})

    def finish(self, response: responses.Response, status: str = "completed") -> None:
        reply = self._reply
        if response.usage:
            reply.usage = _usage(response.usage)
        for item in () if self._has_items else response.output or ():
            self._take(item)
        status = (response.status or status) if status == "completed" else status
        if status == "failed" and response.error:
            raise StreamError(response.error.to_dict(warnings=False))
        if status == "incomplete" or (status == "completed" and self._is_cut):
            details = response.incomplete_details
            reply.end((details and details.reason) or "incomplete", otherwise="cut")
        else:
            reply.end(status, otherwise="done" if status == "completed" else "broken")


def _usage(reported: responses.ResponseUsage) -> Usage:
    prompt, output = reported.input_tokens_details, reported.output_tokens_details
    read, written = number(prompt and prompt.cached_tokens), number(prompt and prompt.cache_write_tokens)
    uncached = max(0, number(reported.input_tokens) - read - written)
    reasoning = number(output and output.reasoning_tokens)
    return Usage(uncached, number(reported.output_tokens), read, written, reasoning, api_calls=1)
