"""A row's content: its text, pictures and attached blocks, and how it is stored where there is a trigram index.

SQLite's trigram tokenizer stops at a NUL up to 3.47 and reads on from 3.48. If one version indexes such a row and the
other deletes it, the index is corrupt, and we cannot know which version Hermes will run. A row with a picture opens
with a NUL. So it is stored as its text with a placeholder for each picture, and the pictures go into a column that is
not indexed and that Hermes loads only for replies.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hermes_tui.model.payload import MULTIMODAL_PREFIX, parse_json
from hermes_tui.model.records import Row
from hermes_tui.model.wrappers import BACKGROUND_REVIEW, IMAGE_PLACEHOLDER, without_memory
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


def loaded_content(row: Row) -> object:
    content = stored_content(content_with_pictures(row))
    return without_memory(content) if isinstance(content, str) and row.role in ("user", "assistant") else content


def replay(live_rows: Sequence[Row]) -> list[Row]:
    """Leave out Hermes' background review prompts and their replies, which are no part of the chat.

    The latest prompt is the one to be answered, however it begins.
    """
    kept, after_review = [], False
    latest = next((row for row in reversed(live_rows) if row.role == "user"), None)
    for row in live_rows:
        if row.role == "user" and row is not latest and (row.content or "").lstrip().startswith(BACKGROUND_REVIEW):
            after_review = True
            continue
        if not (after_review and row.role == "assistant"):
            kept.append(row)
        after_review = False
    return kept


MARKER = "--- Attached Context ---"
FILE, CONVERSATION = "📄", "💬"
JOINER = "\u2060"
"""Invisible. Inside a marker, it keeps Hermes from acting on text that is only quoted."""
# The other signs are those of Hermes' folders, diffs, web pages and binary files.
_HEADING = rf"(?:{FILE}|{CONVERSATION}|📁|🧾|🌐|📎) (.{{1,600}}) \(([^()]{{1,80}})\)"


class Attachment(NamedTuple):
    """A block of text, or a picture."""

    name: str
    block: str = ""
    """With its heading, as it is stored."""
    image: str = ""
    """A `data:` address."""
    path: str = ""
    """The file that it was just read from."""
    dropped: str = ""
    """What had to be left out of it, for the user."""
    carries_on: bool = False
    """Whether it is the chat that a new conversation goes on from."""
    folder: str = ""
    """Where that chat worked."""
    to_summarise: str = ""
    """The masked text of that chat up to the last message that did not fit. A summary of it is sent too."""


class AttachedBlock(NamedTuple):
    name: str
    size: str
    """As the heading gives it, such as `12 lines`."""
    text: str

    @property
    def body(self) -> str:
        return self.text.partition("\n")[2] if self.name else self.text


def block_of(sign: str, name: str, size: str, text: str, *, remark: str = "", language: str = "") -> str:
    """Write a text as an attached block. Its fence is longer than any in the text, so nothing inside can close it."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    text = text.replace("<memory-context>", f"<{JOINER}memory-context>")  # Hermes drops such a block on loading.
    return "\n".join([f"{sign} {name} ({size})", *filter(None, [remark]), fence + language, text, fence])


def blocks_in(context: str) -> tuple[str, list[AttachedBlock]]:
    """Split a prompt into what precedes the marker and the blocks after it. One without a heading has no name."""
    before, marker, rest = f"\n{context}".partition(f"\n{MARKER}\n")
    found: list[tuple[str, str, list[str]]] = [("", "", [])]
    fence = ""
    for line in rest.split("\n") if marker else ():
        if fence:
            fence = "" if line == fence else fence
        elif line.startswith("```"):
            fence = line[: len(line) - len(line.lstrip("`"))]
        elif heading := re.fullmatch(_HEADING, line):
            found.append((heading[1], heading[2], []))
        found[-1][2].append(line)
    blocks = (AttachedBlock(name, size, "\n".join(lines).strip("\n")) for name, size, lines in found)
    return before.strip(), [block for block in blocks if block.text]


def attached_text(attachments: Sequence[Attachment]) -> str:
    blocks = [each.block for each in attachments if each.block]
    return "\n\n".join([MARKER, *blocks]) if blocks else ""


def prompt_content(words: str, attachments: Sequence[Attachment]) -> str:
    """Join words and attachments as a row's content. Pictures come before the marker, to stay with the words."""
    attached = attached_text(attachments)
    images = [{"type": "image_url", "image_url": {"url": each.image}} for each in attachments if each.image]
    if not images:
        return f"{words}\n\n{attached}" if attached else words
    before, after = ([{"type": "text", "text": text}] if text else [] for text in (words, attached))
    return MULTIMODAL_PREFIX + json.dumps([*before, *images, *after])


def taken_apart(content: str | None) -> tuple[str, tuple[Attachment, ...]]:
    """Split a row's content into the words and attachments that `prompt_content` would join again."""
    parts = content_parts(stored_content(content))
    words, blocks = blocks_in("\n".join(text_of_part(part) for part in parts if image_url(part) is None))
    images = [Attachment(IMAGE_PLACEHOLDER, image=url) for url in map(image_url, parts) if url and url[:5] == "data:"]
    return words, (*images, *(Attachment(block.name or "…", block.text) for block in blocks))
