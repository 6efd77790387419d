"""The parts of a row that has pictures, and how it is stored where there is a trigram index.

SQLite's trigram tokenizer stops at a NUL up to 3.47 and reads on from 3.48. If one version indexes such a row and the
other deletes it, the index is corrupt, and we cannot know which version Hermes will run. A row with a picture opens
with a NUL. So it is stored as its text with a placeholder for each picture, and the pictures go into a column that is
not indexed and that Hermes loads only for replies.
"""

import json
from collections.abc import Mapping

from hermes_tui.model.payload import MULTIMODAL_PREFIX, parse_json
from hermes_tui.model.records import Row
from hermes_tui.model.wrappers import IMAGE_PLACEHOLDER
from hermes_tui.system.log import handled
from hermes_tui.text.safe import valid_unicode

_IMAGE_TYPES = ("image_url", "image", "input_image")
_INDEXED = ("content", "tool_name", "tool_calls")
_PICTURES = "codex_message_items"


def stored_content(content: str | None) -> object:
    """Load a cell as Hermes does: as text, or as the value behind the multimodal prefix."""
    if content is None or not content.startswith(MULTIMODAL_PREFIX):
        return content
    payload = content.removeprefix(MULTIMODAL_PREFIX)
    try:
        return json.loads(payload, strict=False, parse_constant=str)
    except (ValueError, RecursionError) as error:
        handled(error)
        return payload


def image_url(part: object) -> str | None:
    """Give the address or data of an image part; None for other parts."""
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


def without_nul(columns: Mapping[str, object]) -> dict[str, object]:
    """Rewrite a row of `messages` so that every version of SQLite indexes it alike."""
    row = dict(columns)
    for name in _INDEXED:
        cell = row.get(name)
        text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
        if not (isinstance(text, str) and "\0" in text):
            continue
        if name == "content" and text.startswith(MULTIMODAL_PREFIX):
            text, pictures = _flattened(text)
            if pictures and row.get("role") != "assistant":
                row[_PICTURES] = json.dumps(pictures)
        row[name] = text.replace("\0", "\ufffd")
    return row


def _flattened(content: str) -> tuple[str, list[dict[str, object]]]:
    lines: list[str] = []
    pictures: list[dict[str, object]] = []
    for part in content_parts(stored_content(content)):
        if (url := image_url(part)) is not None:
            pictures.append({"type": "input_image", "image_url": url, "line": len(lines)})
            lines.append(IMAGE_PLACEHOLDER)
        elif text := text_of_part(part):
            lines += text.split("\n")
    return "\n".join(lines), pictures


def content_with_pictures(row: Row) -> str | None:
    """Undo `without_nul` on a row's content. A picture whose placeholder was edited away stays out."""
    if row.role == "assistant" or not (row.codex_message_items and row.content):
        return row.content
    items = [item for item in content_parts(parse_json(row.codex_message_items)) if isinstance(item, dict)]
    urls = {item["line"]: image_url(item) for item in items if isinstance(item.get("line"), int)}
    lines, start = row.content.split("\n"), 0
    parts: list[dict[str, object]] = []
    for at in [*(at for at, line in enumerate(lines) if line == IMAGE_PLACEHOLDER and urls.get(at)), len(lines)]:
        parts += [{"type": "text", "text": "\n".join(lines[start:at])}] if at > start else []
        parts += [{"type": "image_url", "image_url": {"url": urls[at]}}] if at < len(lines) else []
        start = at + 1
    return MULTIMODAL_PREFIX + json.dumps(parts) if any(map(image_url, parts)) else row.content
