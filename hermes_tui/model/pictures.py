"""The pictures that a message or a tool call holds or names. Each is an address: a path, or a `data:` or web URL."""

import re
from collections.abc import Sequence

from hermes_tui.model.activity import Step
from hermes_tui.model.records import Message
from hermes_tui.text.safe import valid_unicode

SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".bmp", ".heic")
_LONGEST_PATH = 1000
_MOST_PICTURES = 50
_PATH = rf"(?:~?/|[A-Za-z]:[\\/])[^\n]{{1,{_LONGEST_PATH}}}?(?:{'|'.join(map(re.escape, SUFFIXES))})"
# Hermes' wrappers put a path on a line of its own, or at the end of a note.
_IN_CONTEXT = rf"(?im)^({_PATH})$|image_url: ({_PATH})[ ~]*\]$"
_IN_MARKDOWN = r"!\[[^\]\[\n]{0,300}\]\(([^\s()]{1,1000})\)"
_PICTURE_KEYS = ("image", "image_url", "image_path", "screenshot_path")


def has_picture_suffix(name: str) -> bool:
    return name[-5:].lower().endswith(SUFFIXES)


def picture_name(address: str) -> str:
    return "" if address.startswith("data:") else re.split(r"[\\/]", address[-_LONGEST_PATH:])[-1]


def _distinct(addresses: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, addresses)))[:_MOST_PICTURES]


def pictures_in(message: Message) -> list[str]:
    named = [line or note for line, note in re.findall(_IN_CONTEXT, message.context)] if message.context else []
    if message.role == "assistant" and "![" in message.text:
        named += [
            each for each in re.findall(_IN_MARKDOWN, message.text) if has_picture_suffix(each) and "//" not in each
        ]
    return _distinct([*message.images, *named])


def pictures_of_call(steps: Sequence[Step], result: Message | None) -> list[str]:
    """List the pictures that a call looked at or made."""
    values = (fields.get(key) for step in steps for fields in (step.arguments, step.result) for key in _PICTURE_KEYS)
    named = [
        each for each in values if isinstance(each, str) and (has_picture_suffix(each) or each[:11] == "data:image/")
    ]
    return _distinct([*(result.images if result else ()), *map(valid_unicode, named)])
