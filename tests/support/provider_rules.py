"""What real providers reject. Each check raises `Rejected` with the kind of sentence that they answer with."""

import hashlib
import json
import re

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CHAT_FIELDS = {"role", "content", "tool_calls", "tool_call_id", "name"}
_EXTRA_FIELDS = {"deepseek": {"reasoning_content"}, "openrouter": {"reasoning_details"}, "mistral": set()}
_CACHE_MARKERS = 4
_IMAGE_URL = re.compile(r"data:image/\w+;base64,[A-Za-z0-9+/=]+|https?://.+")
_RESPONSES_FIELDS = {"model", "instructions", "input", "stream", "store", "include", "tools", "max_output_tokens"}
_ITEM_FIELDS = {
    "reasoning": {"type", "encrypted_content", "summary"},
    "function_call": {"type", "call_id", "name", "arguments"},
    "function_call_output": {"type", "call_id", "output"},
}


class Rejected(Exception):
    pass


def _require(condition, complaint):
    if not condition:
        raise Rejected(complaint)


def _is_json_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except (TypeError, ValueError):
        return False


def _check_call(call, seen, dialect):
    allowed = {"id", "type", "function"} | ({"extra_content"} if dialect == "gemini" else set())
    _require(set(call) <= allowed, f"unknown fields in a tool call: {sorted(set(call) - allowed)}")
    _require(call.get("type") == "function", "a tool call's type must be function")
    _require(0 < len(call.get("id") or "") <= 40 and call["id"] not in seen, "a call id is missing, long or repeated")
    _require(_NAME.fullmatch(call["function"]["name"]), "invalid function name")
    _require(_is_json_object(call["function"]["arguments"]), "arguments must be a JSON object")
    if dialect == "mistral":
        _require(re.fullmatch("[A-Za-z0-9]{9}", call["id"]), "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")
    seen.add(call["id"])


def _is_chat_part(part):
    if part["type"] == "image_url":
        return set(part) == {"type", "image_url"} and _IMAGE_URL.fullmatch(part["image_url"]["url"])
    return part["type"] == "text" and part["text"]


def check_chat(body, dialect=""):
    """With a dialect, also that provider's rules for reasoning fields."""
    messages, seen, waiting = body.get("messages"), set(), []
    _require(body.get("model") and messages, "model and messages are required")
    _require(body.get("tools") != [], "tools must not be empty")
    for position, message in enumerate(messages):
        role, calls = message.get("role"), message.get("tool_calls")
        _require(role in ("user", "assistant", "tool") or (role, position) == ("system", 0), f"unexpected role {role}")
        extra = set(message) - _CHAT_FIELDS - _EXTRA_FIELDS.get(dialect, {"reasoning_content", "reasoning_details"})
        _require(not extra, f"unknown fields in a message: {sorted(extra)}")
        if role == "tool":
            _require(message.get("tool_call_id") in waiting, "a tool message must answer a preceding call")
            _require(isinstance(message.get("content"), str | list), "a tool message needs content")
            waiting.remove(message["tool_call_id"])
            continue
        _require(not waiting, f"these calls have no result: {waiting}")
        _require(calls != [] and (calls or message.get("content")), "a message must not be empty")
        if dialect == "mistral" and position:
            _require(role != messages[position - 1]["role"], "roles must alternate")
            _require((messages[position - 1]["role"], role) != ("tool", "user"), "Unexpected role 'user' after 'tool'")
        if isinstance(message.get("content"), list):
            _require(all(map(_is_chat_part, message["content"])), "invalid content part")
        if dialect == "deepseek" and role == "assistant":
            _require(message.get("reasoning_content"), "reasoning_content must be passed back")
        if dialect == "gemini" and calls:
            _require(calls[0].get("extra_content"), "a function call is missing a thought_signature")
        for call in calls or ():
            _check_call(call, seen, dialect)
            waiting.append(call["id"])
    _require(not waiting, f"these calls have no result: {waiting}")
    _require(messages[-1]["role"] in ("user", "tool"), "the last message must be from the user or a tool")


def without_markers(value):
    """Cache markers move from request to request, and are no part of the cached prefix."""
    if isinstance(value, list):
        return list(map(without_markers, value))
    if isinstance(value, dict):
        return {name: without_markers(item) for name, item in value.items() if name != "cache_control"}
    return value


def signature(body, messages_before, thought):
    """Binds a thinking block to the system prompt, the tools and the earlier messages."""
    bound = without_markers([body.get("system"), body.get("tools"), body["messages"][:messages_before], thought])
    return hashlib.sha256(json.dumps(bound, sort_keys=True).encode()).hexdigest()


def _check_block(body, position, block, seen):
    kind, role = block.get("type"), body["messages"][position]["role"]
    kinds = (
        ("text", "image", "tool_result") if role == "user" else ("text", "tool_use", "thinking", "redacted_thinking")
    )
    _require(kind in kinds, f"unexpected {kind} block")
    if kind == "text":
        _require(block["text"].strip(), "text content blocks must contain non-whitespace text")
    elif kind == "image":
        source = block["source"]
        url = source["url"] if source["type"] == "url" else f"data:{source['media_type']};base64,{source['data']}"
        _require(_IMAGE_URL.fullmatch(url) and url.startswith("http") == (source["type"] == "url"), "invalid image")
    elif kind == "tool_use":
        _require(_NAME.fullmatch(block["id"]) and block["id"] not in seen, "tool_use ids must be valid and unique")
        _require(_NAME.fullmatch(block["name"]) and isinstance(block["input"], dict), "invalid tool_use block")
        seen.add(block["id"])
    elif kind == "thinking":
        _require("cache_control" not in block, "a thinking block cannot be marked")
        valid = block.get("signature") == signature(body, position, block["thinking"])
        _require(valid, "Invalid `signature` in `thinking` block")


def check_messages(body):
    messages, seen, waiting, markers = body.get("messages"), set(), [], 0
    _require(body.get("model") and messages and body.get("max_tokens"), "model, messages and max_tokens are required")
    _require("stream_options" not in body, "stream_options: Extra inputs are not permitted")
    _require(all("input_schema" in tool for tool in body.get("tools", ())), "a tool needs an input_schema")
    for position, message in enumerate(messages):
        _require(set(message) == {"role", "content"} and message["content"], "a message is a role and some content")
        _require(message["role"] == ("user", "assistant")[position % 2], "roles must alternate, from the user")
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for block in blocks:
            _check_block(body, position, block, seen)
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        _require(sorted(results) == sorted(waiting), "each tool_use needs one tool_result in the next message")
        _require(all(block["type"] == "tool_result" for block in blocks[: len(results)]), "results must come first")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        markers += sum("cache_control" in block for block in blocks)
    system = body.get("system") if isinstance(body.get("system"), list) else []
    _require(all(block["text"].strip() for block in system), "system: text content blocks must be non-empty")
    _require(markers + sum("cache_control" in block for block in system) <= _CACHE_MARKERS, "too many cache markers")
    _require(messages[-1]["role"] == "user", "the conversation must end with a user message")


def sealed(body, thought):
    """Encrypted reasoning, which only the same model can read."""
    return hashlib.sha256(f"{body['model']} {thought}".encode()).hexdigest()


def _check_said(item):
    role, content = item.get("role"), item.get("content")
    allowed = {"role", "content"} | ({"type", "phase"} if role == "assistant" else set())
    _require(role in ("user", "assistant") and content and set(item) <= allowed, "invalid message")
    _require(role == "user" or "type" in item, "Cannot determine type of 'item'")
    for part in content if isinstance(content, list) else ():
        _require(role == "user" and part["type"] in ("input_text", "input_image"), f"invalid value: {part['type']}")
        _require(part.get("text") or _IMAGE_URL.fullmatch(part["image_url"]), "invalid image_url")


def check_responses(body):
    items, seen, waiting = body.get("input"), set(), []
    _require(body.get("model") and items, "model and input are required")
    _require(set(body) <= _RESPONSES_FIELDS, f"unknown parameters: {sorted(set(body) - _RESPONSES_FIELDS)}")
    _require(body.get("store") is False, "this conversation would be kept by the provider")
    _require(body.get("max_output_tokens", 16) >= 16, "integer below minimum value")
    _require(not (body.get("include") and "gpt-4" in body["model"]), "Encrypted content is not supported")
    for tool in body.get("tools", ()):
        # Strict is the default, and then every parameter must be a required one.
        _require(tool.get("name") and tool.get("parameters") and tool.get("strict") is False, "invalid tool")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "message":
            _require(not waiting, f"No tool output found for {waiting}")
            _check_said(item)
            continue
        _require(set(item) == _ITEM_FIELDS.get(kind), f"Items are not persisted when store is false: {sorted(item)}")
        if kind == "reasoning":
            is_readable = item["encrypted_content"] == sealed(body, item["summary"][0]["text"])
            _require(is_readable, "The encrypted content could not be verified.")
            leads_on = following.get("role") == "assistant" or following.get("type") in ("reasoning", "function_call")
            _require(leads_on, "a reasoning item was provided without its required following item")
        elif kind == "function_call":
            _require(_NAME.fullmatch(item["call_id"]) and item["call_id"] not in seen, "invalid or repeated call_id")
            _require(_NAME.fullmatch(item["name"]) and _is_json_object(item["arguments"]), "invalid function call")
            seen.add(item["call_id"])
            waiting.append(item["call_id"])
        else:
            _require(item["call_id"] in waiting and isinstance(item["output"], str), "No tool call found for output")
            waiting.remove(item["call_id"])
    _require(not waiting and items[-1].get("role") != "assistant", "the input must end with the user or a result")
