"""From a stored row to what a person reads."""

import json

from hermes_tui.model.content import content_parts, content_with_pictures, image_url, stored_content, text_of_part
from hermes_tui.model.payload import DATA_IMAGE, MULTIMODAL_PREFIX, parse_json, searchable_values
from hermes_tui.model.records import Message, Row, ToolCall
from hermes_tui.model.wrappers import (
    IMAGE_PLACEHOLDER,
    split_summary,
    unwrap_prompt,
    unwrap_reply,
    unwrap_result,
    without_memory,
)
from hermes_tui.text.safe import valid_unicode

FIELD_SEPARATOR = "\x01"
"""Between the fields of searched text. It is not white space, so no phrase matches across it."""
DISPATCHING_TOOL = "tool_call"
"""Hermes offers its less used tools through this one."""
_LABELS_BY_FINISH = {"length": "cut_off", "incomplete": "cut_off", "error": "failed", "content_filter": "failed"}


def _texts_and_images(content: str | None) -> tuple[list[str], tuple[str, ...]]:
    if not content:
        return [], ()
    if not content.startswith(MULTIMODAL_PREFIX):
        return [content], ()
    texts, images = [], []
    for part in content_parts(stored_content(content)):
        url = image_url(part)
        if url is not None:
            images.append(valid_unicode(url))
        texts.append(text_of_part(part) if url is None else IMAGE_PLACEHOLDER)
    return list(filter(None, texts)), tuple(images)


def text_and_images(content: str | None) -> tuple[str, tuple[str, ...]]:
    if content and not content.startswith(MULTIMODAL_PREFIX):
        return content, ()
    texts, images = _texts_and_images(content)
    return "\n".join(texts), images


def tool_calls(cell: str | None) -> tuple[ToolCall, ...]:
    """Parse a row's calls as the model made them."""
    if not cell:
        return ()
    value = parse_json(cell)
    if not isinstance(value, dict | list):
        return () if cell.strip() == "null" else (ToolCall("", "", cell),)
    return _calls_in(value)


def _calls_in(value: object) -> tuple[ToolCall, ...]:
    calls = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict) and item:
            function = item["function"] if isinstance(item.get("function"), dict) else item
            call_id = item.get("id") or item.get("call_id")
            name, arguments = function.get("name"), function.get("arguments")
            if not isinstance(arguments, str):
                arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
            texts = (valid_unicode(str(field or "")) for field in (call_id, name, arguments))
            common = each if isinstance(each := item.get("common_name"), str) else None
            calls.append(ToolCall(next(texts), next(texts), next(texts), item.get("extra_content"), (), common))
    return tuple(calls)


def _by_own_name(call: ToolCall) -> ToolCall:
    arguments = parse_json(call.arguments) if call.name == DISPATCHING_TOOL else None
    if not isinstance(arguments, dict):
        return call
    listed = arguments.get("calls", arguments)
    inner = _calls_in(parse_json(listed) if isinstance(listed, str) else listed)
    if not inner or not all(each.name for each in inner):
        return call
    inner = tuple(call._replace(name=each.name, arguments=each.arguments) for each in inner)
    return inner[0] if len(inner) == 1 else call._replace(inner=inner)


def shown_calls(cell: str | None) -> tuple[ToolCall, ...]:
    """Parse a row's calls, and name those that were made through `tool_call` by their own tools."""
    return tuple(map(_by_own_name, tool_calls(cell))) if cell else ()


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
    """Split a row into its summary and the real message merged with it. None for a row with no summary."""
    if row.role == "tool" or (row.author and not row.is_summary):
        return None
    text = text_and_images(row.content)[0]
    return (None if row.author else split_summary(text)) or ((text.strip(), "") if row.is_summary else None)


def was_queued(row: Row) -> bool:
    return bool(_metadata(row).get("_queued_prompt"))


def steer_in(row: Row) -> str:
    """Give what the person typed while a tool ran, which Hermes used to append to the result."""
    texts = () if row.author else _texts_and_images(row.content)[0]
    return "\n\n".join(steer for text in texts for steer in unwrap_result(text)[1])


def decode_summary(row: Row) -> Message:
    parts, stored = summary_parts(row), text_and_images(row.content)[0]
    summary = parts[0] if parts else ""
    return Message(row.id, row.role, "summary", summary, row.timestamp, stored=stored if stored != summary else None)


def _result(row: Row) -> Message:
    texts, images = _texts_and_images(content_with_pictures(row))
    payloads = texts if row.author else [payload for text in texts for payload in unwrap_result(text)[0]]
    return Message(
        *(row.id, "tool", "message", "", row.timestamp),
        images=images,
        call_id=row.tool_call_id,
        tool_name=None if row.tool_name == DISPATCHING_TOOL else row.tool_name,
        payloads=tuple(payloads),
        stored=None if payloads == texts else "\n".join(texts),
    )


def _as_notice(row: Row, message: Message) -> Message:
    """Make a notice, headed by what Hermes would show for it or by why the turn failed. Its own text says neither."""
    metadata = _metadata(row)
    headlines = [str(metadata[key]) for key in ("display_text", "error") if metadata.get(key)]
    text = "\n\n".join(dict.fromkeys(filter(None, (*map(valid_unicode, headlines), message.text))))
    return message._replace(kind="notice", text=text)


def _as_reply(row: Row, message: Message) -> Message:
    reply, metadata = unwrap_reply(message.text), _metadata(row)
    thoughts = [(row.reasoning or "").strip(), (row.reasoning_content or "").strip(), *reply.thoughts]
    text = reply.words or (_codex_text(row.codex_message_items) if row.codex_message_items else "")
    label = _LABELS_BY_FINISH.get(row.finish_reason or "")
    if error := metadata.get("error"):
        text, label = f"{text}\n\n{valid_unicode(str(error))}".strip(), "failed"
    is_notice = reply.is_notice and not message.calls
    return message._replace(
        kind="notice" if is_notice else "message",
        text=text,
        context="\n".join(reply.files),
        reasoning="\n\n".join(dict.fromkeys(filter(None, thoughts))),
        label="interrupted" if metadata.get("interrupted") or (is_notice and reply.is_interruption) else label,
    )


def _as_prompt(row: Row, message: Message) -> Message:
    prompt = unwrap_prompt(message.text)
    text = "\n".join(filter(None, (prompt.words, prompt.attachments)))
    if prompt.is_notice and not message.label:
        return _as_notice(row, message._replace(text=text, context=prompt.context))
    remarks = {
        "observed": row.observed,
        f"/{prompt.skill}": prompt.skill,
        "queued": row.display_metadata and was_queued(row),
        "steer": message.label or prompt.is_steer,
    }
    label = next((remark for remark, applies in remarks.items() if applies), None)
    return message._replace(text=text, context=prompt.context, attachments=prompt.attachments, label=label)


def _as_it_is(row: Row) -> Message:
    text, images = text_and_images(row.content)
    ending = "interrupted" if row.finish_reason == "interrupted" else _LABELS_BY_FINISH.get(row.finish_reason or "")
    return Message(
        *(row.id, row.role, "message" if row.role in ("user", "assistant") else "notice", text, row.timestamp),
        *(row.context or "", (row.reasoning or "").strip(), images, tool_calls(row.tool_calls)),
        label=row.display_kind or ending,
        attachments="\n".join([IMAGE_PLACEHOLDER] * len(images)),
        author=row.author or "",
    )


def decode(row: Row) -> Message:
    """Turn a stored row into the message that a person reads."""
    if row.role == "tool":
        return _result(row)
    if row.author:
        return _as_it_is(row)
    stored, images = text_and_images(content_with_pictures(row))
    if "data:image/" in stored:
        images += tuple(DATA_IMAGE.findall(stored))
        stored = DATA_IMAGE.sub(IMAGE_PLACEHOLDER, stored)
    text, calls, label = without_memory(stored), shown_calls(row.tool_calls), row.display_kind or None
    message = Message(row.id, row.role, "message", text, row.timestamp, images=images, calls=calls, label=label)
    if row.role not in ("user", "assistant") or label not in (None, "steer"):
        message = _as_notice(row, message)
    else:
        message = _as_reply(row, message) if row.role == "assistant" else _as_prompt(row, message)
    return message if message.text == stored.strip() or not stored else message._replace(stored=stored)


def searched_text(message: Message) -> str:
    """Give everything in a message that the transcript can show, without JSON keys or image data."""
    if message.role == "tool":
        fields = [value for payload in message.payloads for value in searchable_values(payload)]
        fields.append(message.tool_name or "")
    else:
        fields = [message.text, message.reasoning, message.context]
        for call in (part for each in message.calls for part in each.parts):
            fields += [call.name, *searchable_values(call.arguments)]
    return FIELD_SEPARATOR.join(filter(None, fields))
