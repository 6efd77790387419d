"""What goes along with a prompt, in the form in which Hermes stores its own attachments."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from hermes_tui.model.content import content_parts, image_url, stored_content, text_of_part
from hermes_tui.model.payload import MULTIMODAL_PREFIX
from hermes_tui.model.wrappers import IMAGE_PLACEHOLDER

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
