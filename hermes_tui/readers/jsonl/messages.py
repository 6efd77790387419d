"""Describing a record in the common columns.

A record is `{uid, kind, at, lines}`, with `undone` and details such as `tool` where they apply. `lines` are the agent's
own. Tool calls and results take the shapes of Hermes' tools, which activity and the diffs go by.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hermes_tui.model.incoming import ColumnsOf, Record
from hermes_tui.model.payload import MULTIMODAL_PREFIX
from hermes_tui.readers.jsonl.lines import ODD_SHAPES, Line, string, table, tables
from hermes_tui.system.log import handled
from hermes_tui.text.safe import valid_unicode

Described = dict[str, Any]
_as_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


def describer(author: str, kinds: Mapping[str, Callable[[Record], Described]]) -> ColumnsOf:
    def columns_of(record: Record) -> Described:
        try:
            columns = kinds[record["kind"]](record)
        except ODD_SHAPES as error:
            handled(error)
            columns = notice("")
        for name, cell in columns.items():
            if type(cell) is str and not cell.isascii():
                columns[name] = valid_unicode(cell)  # JavaScript cuts text between the halves of an emoji.
        is_active = int(not record.get("undone"))
        return {
            "timestamp": record["at"],
            "message_uid": record["uid"],
            "active": is_active,
            "author": author,
        } | columns

    return columns_of


def text_of(content: object, separator: str = "\n") -> str:
    """Give the text of a string, or of a list of blocks."""
    if type(content) is str:
        return content
    return separator.join(filter(None, (string(block.get("text")) for block in tables(content))))


def images_of(content: object) -> list[str]:
    def address(block: Line) -> str:
        inline = table(block.get("source")) or block
        if data := string(inline.get("data")):
            return f"data:{inline.get('media_type') or inline.get('mimeType')};base64,{data}"
        return string(block.get("image_url") or inline.get("url") or block.get("path"))

    return [address(block) for block in tables(content) if block.get("type") in ("image", "input_image", "local_image")]


def _content(text: str, images: Sequence[str] = ()) -> str:
    if not images and not text.startswith(MULTIMODAL_PREFIX):
        return text
    parts = [{"type": "text", "text": text}, *({"type": "image_url", "image_url": {"url": url}} for url in images)]
    return MULTIMODAL_PREFIX + _as_json(parts)


def prompt(words: str, images: Sequence[str] = (), context: str = "", label: str | None = None) -> Described:
    """Describe what the person typed. `label` is `steer` in mid-turn, and `shell` for a command of their own."""
    if not (words.strip() or images):
        return notice("", context)
    return {"role": "user", "content": _content(words.strip(), images), "context": context, "display_kind": label}


def notice(text: str, context: str = "") -> Described:
    """Describe what nobody typed. Without text it is not shown."""
    kind = None if text.strip() else "hidden"
    return {"role": "system", "content": _content(text.strip()), "context": context, "display_kind": kind}


def summary(text: str) -> Described:
    return {"role": "user", "content": _content(text.strip()), "_compressed_summary": 1}


def reply(texts: Sequence[str], thoughts: Sequence[str], calls: Sequence[Line], ending: str | None = None) -> Described:
    """`ending` is `interrupted`, `length` or `error`, if the reply did not run to its end."""
    text, reasoning = ("\n\n".join(filter(None, each)) for each in (texts, thoughts))
    return {
        "role": "assistant",
        "content": _content(text),
        "reasoning": reasoning or None,
        "tool_calls": _as_json(calls) if calls else None,
        "finish_reason": ending,
        "display_kind": None if text or reasoning or calls or ending else "hidden",
    }


def call(call_id: object, name: object, arguments: object, common: str | None = None) -> Line:
    """`common` is the tool of Hermes whose shape the arguments have."""
    function = {"name": name, "arguments": arguments if type(arguments) is str else _as_json(arguments)}
    return {"id": call_id, "type": "function", "function": function, "common_name": common}


def renamed(arguments: Line, **names: str) -> Line:
    return {names.get(key, key): value for key, value in arguments.items()}


def patch_of(path: str, edits: Sequence[tuple[str, str]]) -> Line:
    """Give the arguments of `patch` for replacements in one file."""
    if len(edits) == 1:
        return {"path": path, "old_string": edits[0][0], "new_string": edits[0][1]}
    lines = [f"*** Update File: {path}"]
    for old, new in edits:
        lines += ["@@", *(f"-{line}" for line in old.split("\n")), *(f"+{line}" for line in new.split("\n"))]
    return {"path": path, "patch": "\n".join(lines)}


def result(call_id: object, tool: object, fields: Line, images: Sequence[str] = ()) -> Described:
    """`fields` are `output` or `content`, `exit_code`, `error` and `diff`."""
    text = _as_json({name: value for name, value in fields.items() if value is not None})
    return {
        "role": "tool",
        "content": _content(text, images),
        "tool_call_id": string(call_id),
        "tool_name": string(tool),
    }
