"""From a stored row to what a person reads."""

import json
import re
from typing import Literal

from hermes_tui.history.payload import (
    DATA_IMAGE,
    IMAGE_PLACEHOLDER,
    MULTIMODAL_PREFIX,
    parse_json,
    searchable_values,
)
from hermes_tui.history.records import Message, Row, ToolCall
from hermes_tui.history.summaries import split_summary
from hermes_tui.text.safe import valid_unicode

FIELD_SEPARATOR = "\x01"
"""Between the fields of searched text. It is not white space, so no phrase matches across it."""
BACKGROUND_REVIEW = "Review the conversation above and "
_NOTICE_STARTS = ("[Your active task list was preserved across context compression]", BACKGROUND_REVIEW, "[System:")
_IMAGE_TYPES = ("image_url", "image", "input_image")
_SKILL_NAME = re.compile(r'\[IMPORTANT: The (?:user has invoked the )?"([^"\n]{1,200})"')
_INSTRUCTION = "The user has provided the following instruction alongside the skill invocation: "
_NEW_MESSAGE = "\n\n[New message]\n"
_LABELS_BY_FINISH = {"length": "cut_off", "incomplete": "cut_off", "error": "failed"}


def stored_content(content: str | None) -> object:
    """The cell as Hermes loads it: text, or the value behind the multimodal prefix."""
    if content is None or not content.startswith(MULTIMODAL_PREFIX):
        return content
    payload = content.removeprefix(MULTIMODAL_PREFIX)
    try:
        return json.loads(payload, strict=False, parse_constant=str)
    except (ValueError, RecursionError):
        return payload


def image_url(part: object) -> str | None:
    """The address or data of an image part; None for other parts."""
    if not isinstance(part, dict) or part.get("type") not in _IMAGE_TYPES:
        return None
    target = part.get("image_url") or part.get("source") or part.get("url")
    if isinstance(target, dict):
        inline = f"data:{target.get('media_type')};base64,{target['data']}" if "data" in target else None
        target = target.get("url") or inline
    return target if isinstance(target, str) else ""


def content_parts(value: object) -> list[object]:
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        value = value["content"]
    return value if isinstance(value, list) else [value]


def text_of_part(part: object) -> str:
    if isinstance(part, dict):
        text = part.get("text", part.get("content"))
        return valid_unicode(text) if isinstance(text, str) else valid_unicode(f"[{part.get('type', 'attachment')}]")
    return "" if part is None or isinstance(part, list) else valid_unicode(str(part))


def text_and_images(content: str | None) -> tuple[str, tuple[str, ...]]:
    if not content:
        return "", ()
    if not content.startswith(MULTIMODAL_PREFIX):
        return content, ()
    lines, images = [], []
    for part in content_parts(stored_content(content)):
        url = image_url(part)
        if url is not None:
            images.append(valid_unicode(url))
        lines.append(text_of_part(part) if url is None else IMAGE_PLACEHOLDER)
    return "\n".join(filter(None, lines)), tuple(images)


def _take_blocks(text: str, opening: str, closing: str) -> tuple[str, list[str]]:
    """Cut out every closed block, in linear time."""
    kept, blocks, position = [], [], 0
    while (start := text.find(opening, position)) >= 0 and (end := text.find(closing, start)) >= 0:
        kept.append(text[position:start])
        blocks.append(text[start + len(opening) : end].strip())
        position = end + len(closing)
    return "".join(kept) + text[position:], blocks


def without_memory(text: str) -> str:
    if "<memory-context>" in text:
        text = _take_blocks(text, "<memory-context>", "</memory-context>")[0]
    return text.strip()


def tool_calls(cell: str | None) -> tuple[ToolCall, ...]:
    if not cell:
        return ()
    value = parse_json(cell)
    if not isinstance(value, dict | list):
        return () if cell.strip() == "null" else (ToolCall("", "", cell),)
    calls = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict) and item:
            function = item["function"] if isinstance(item.get("function"), dict) else item
            call_id = item.get("id") or item.get("call_id")
            name, arguments = function.get("name"), function.get("arguments")
            if not isinstance(arguments, str):
                arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
            texts = (valid_unicode(str(field or "")) for field in (call_id, name, arguments))
            calls.append(ToolCall(next(texts), next(texts), next(texts), item.get("extra_content")))
    return tuple(calls)


def _typed_text(text: str) -> tuple[str, str, str | None]:
    """Split a prompt into what Hermes put around it, what was typed, and the skill's name."""
    if skill := _SKILL_NAME.match(text):
        first_line = text.partition("\n")[0]
        if " skill bundle," in first_line:
            before, marker, rest = text.partition("\nUser instruction: ")
            typed, closing, after = rest.partition("\n\n[Loaded as part of the ")
        else:
            before, marker, rest = text.rpartition("\n\n" if "is auto-loaded" in first_line else _INSTRUCTION)
            typed, closing, after = rest.partition("\n\n[Runtime note:")
        if marker:
            return (before + closing + after).strip(), typed.strip(), f"/{skill[1]}"
        return text, f"/{skill[1]}", None
    context, _marker, typed = text.partition(_NEW_MESSAGE)
    return (context, typed.strip(), None) if typed.strip() else ("", text, None)


def _codex_text(cell: str | None) -> str:
    items = parse_json(cell)
    parts = [part for item in content_parts(items) for part in content_parts(item)]
    return "\n".join(text_of_part(p) for p in parts if isinstance(p, dict) and p.get("type") == "output_text")


def _metadata(row: Row) -> dict[str, object]:
    value = parse_json(row.display_metadata) if row.display_metadata else None
    return value if isinstance(value, dict) else {}


def is_hidden(row: Row) -> bool:
    return row.display_kind == "hidden" or bool(_metadata(row).get("model_only"))


def summary_parts(row: Row) -> tuple[str, str] | None:
    """The summary in a row and the real message merged with it; None for other rows."""
    if row.role == "tool":
        return None
    text = text_and_images(row.content)[0]
    return split_summary(text) or ((text.strip(), "") if row.is_summary else None)


def decode_summary(row: Row) -> Message:
    parts = summary_parts(row)
    return Message(row.id, row.role, "summary", parts[0] if parts else "", row.timestamp)


def decode(row: Row) -> Message:
    text, images = text_and_images(row.content)
    if row.role == "tool":
        call_id, name = row.tool_call_id, row.tool_name
        return Message(row.id, "tool", "message", text, row.timestamp, images=images, call_id=call_id, tool_name=name)
    text = without_memory(text)
    if "data:image/" in text:
        images += tuple(DATA_IMAGE.findall(text))
        text = DATA_IMAGE.sub(IMAGE_PLACEHOLDER, text)
    kind: Literal["message", "notice"] = "message"
    preamble, reasoning, label = "", "", row.display_kind
    if row.role not in ("user", "assistant") or label not in (None, "", "steer"):
        kind = "notice"
    elif row.role == "assistant":
        thoughts = [(row.reasoning or "").strip(), (row.reasoning_content or "").strip()]
        # Only at the start: further on, the tag is something that the reply talks about.
        if text.startswith("<think>"):
            text, inline = _take_blocks(text, "<think>", "</think>")
            thoughts += inline
        reasoning = "\n\n".join(dict.fromkeys(filter(None, thoughts)))
        text = text.strip() or (_codex_text(row.codex_message_items) if row.codex_message_items else "")
        label = _LABELS_BY_FINISH.get(row.finish_reason or "")
    elif text.startswith(_NOTICE_STARTS):
        kind = "notice"
    else:
        preamble, text, skill = _typed_text(text)
        queued = "queued" if _metadata(row).get("_queued_prompt") else None
        label = "observed" if row.observed else skill or queued or label
    calls = tool_calls(row.tool_calls)
    return Message(row.id, row.role, kind, text, row.timestamp, preamble, reasoning, images, calls, None, None, label)


def searched_text(message: Message) -> str:
    """Everything in a message that the transcript can show, without JSON keys or image data."""
    if message.role == "tool":
        fields = [*searchable_values(message.text), message.tool_name or ""]
    else:
        fields = [message.text, message.reasoning, message.preamble]
        for call in message.calls:
            fields += [call.name, *searchable_values(call.arguments)]
    return FIELD_SEPARATOR.join(filter(None, fields))
