"""Chat Completions: the request body, with each provider's rules, and the stream."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hermes_tui.agent.events import Event, ReasoningDelta, TextDelta
from hermes_tui.agent.providers.reply import Json, Reply, number
from hermes_tui.agent.repair import Turn
from hermes_tui.config.provider import Provider
from hermes_tui.history.payload import parse_json
from hermes_tui.history.usage import Usage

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


def _assistant(turn: Turn, dialect: _Dialect, reasoning_after: float) -> Json:
    message: Json = {"role": "assistant", "content": turn.text or None}
    for position, call in enumerate(each.call for each in turn.calls):
        sent: Json = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        if dialect.gemini and (call.extra_content or (position == 0 and not dialect.openrouter)):
            sent["extra_content"] = call.extra_content or _SIGNATURE_PLACEHOLDER
        message.setdefault("tool_calls", []).append(sent)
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
        message |= {"reasoning_details": usable} if usable else {}
    return message


def _messages(turns: Sequence[Turn], provider: Provider, reasoning_after: float) -> Iterator[Json]:
    gemini = provider.name == "gemini" or "gemini" in provider.model.lower()
    dialect = _Dialect(gemini, _is_openrouter(provider), _needs_reasoning_content(provider))
    for turn in turns:
        if turn.role == "assistant":
            yield _assistant(turn, dialect, reasoning_after)
            yield from ({"role": "tool", "tool_call_id": each.call.id, "content": each.result} for each in turn.calls)
        elif turn.images:
            text = [{"type": "text", "text": turn.text}] if turn.text else []
            yield {
                "role": "user",
                "content": [*text, *({"type": "image_url", "image_url": {"url": url}} for url in turn.images)],
            }
        else:
            yield {"role": "user", "content": turn.text}


def body(provider: Provider, system: str, turns: Sequence[Turn], tools: Sequence[Json], reasoning_after: float) -> Json:
    request: Json = {
        "model": provider.model,
        "messages": [{"role": "system", "content": system}, *_messages(turns, provider, reasoning_after)],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if tools:
        request["tools"] = [{"type": "function", "function": tool} for tool in tools]
    if provider.max_tokens:
        openai = provider.name == "openai-api" or provider.host == "api.openai.com"
        request["max_completion_tokens" if openai else "max_tokens"] = provider.max_tokens
    if _is_openrouter(provider) and "claude" in provider.model.lower():
        request["cache_control"] = {"type": "ephemeral"}
    return {**provider.extra_body, **request}


def _usage(reported: Json) -> Usage:
    details = reported.get("prompt_tokens_details") or {}
    read = number(
        details.get("cached_tokens") or reported.get("prompt_cache_hit_tokens") or reported.get("cached_tokens")
    )
    written = number(details.get("cache_write_tokens"))
    reasoning = number((reported.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    uncached = max(0, number(reported.get("prompt_tokens")) - read - written)
    return Usage(uncached, number(reported.get("completion_tokens")), read, written, reasoning, 1)


class Reader:
    def __init__(self, reply: Reply, emit: Callable[[Event], None]) -> None:
        self._reply = reply
        self._emit = emit
        self._calls: dict[object, Json] = {}
        self.finished = False

    def read(self, chunk: Json) -> None:
        reply = self._reply
        choice = (chunk.get("choices") or [{}])[0]
        if usage := chunk.get("usage") or choice.get("usage"):
            reply.usage = _usage(usage)
            self.finished = self.finished or not (chunk.get("choices") or reply.finish_reason == "error")
        delta = choice.get("delta") or choice.get("message") or {}
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            reply.reasoning += thought
            self._emit(ReasoningDelta(thought))
        content = delta.get("content") or delta.get("refusal") or ""
        # Mistral's reasoning models send a list of parts.
        if text := content if isinstance(content, str) else "".join(part.get("text", "") for part in content):
            reply.text += text
            self._emit(TextDelta(text))
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        for part in delta.get("tool_calls") or ():
            self._add_call(part)
        if choice.get("finish_reason"):
            reply.finish_reason = choice["finish_reason"]
            self.finished = reply.finish_reason != "error"

    def _add_detail(self, detail: Json) -> None:
        details = self._reply.reasoning_details
        last = details[-1] if details else {}
        if "data" in detail or any(last.get(name) != detail.get(name) for name in ("type", "index")):
            details.append(dict(detail))
            return
        for name, value in detail.items():
            if name in ("text", "summary"):
                last[name] = (last.get(name) or "") + (value or "")
            elif value:
                last[name] = value

    def _add_call(self, part: Json) -> None:
        call = self._calls.get(part.get("index"))
        function = part.get("function") or {}
        # Some servers give every call the same index, or none.
        if call is None or (part.get("id") and call["id"] and part["id"] != call["id"] and function.get("name")):
            call = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
            self._calls[part.get("index")] = call
            self._reply.calls.append(call)
        call["id"] = call["id"] or part.get("id") or ""
        call["function"]["name"] = call["function"]["name"] or function.get("name") or ""
        arguments = function.get("arguments") or ""
        call["function"]["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
        if part.get("extra_content"):
            call["extra_content"] = part["extra_content"]
