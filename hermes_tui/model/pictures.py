"""The types of pictures, and finding those that a message or a tool call holds or names.

A picture is known by its address: a path, or a `data:` or web URL.
"""

import base64
import binascii
import re
from collections.abc import Sequence

from hermes_tui.model.activity import Step
from hermes_tui.model.records import Message
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.safe import valid_unicode

PICTURE_TYPES = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a.{0,10}[^ -~\s]",  # A text may begin with that word too.
    "webp": rb"RIFF....WEBP",
    "bmp": rb"BM....\0\0\0\0",
    "avif": rb"....ftypavi[fs]",
    "heic": rb"....ftyp(?:hei[cx]|m[is]f1)",
}
"""How a file of each type begins. SVG is left out, because it can hold scripts."""
TYPES_FOR_MODELS = ("png", "jpeg", "gif", "webp")
SUFFIXES = (".jpg", *(f".{name}" for name in PICTURE_TYPES))
_INLINE = rf"data:image/(jpg|{'|'.join(PICTURE_TYPES)});base64,([A-Za-z0-9+/=\s]+)"
_LONGEST_PATH = 1000
_MOST_PICTURES = 50
_PATH = rf"(?:~?/|[A-Za-z]:[\\/])[^\n]{{1,{_LONGEST_PATH}}}?(?:{'|'.join(map(re.escape, SUFFIXES))})"
# Hermes' wrappers put a path on a line of its own, or at the end of a note.
_IN_CONTEXT = rf"(?im)^({_PATH})$|image_url: ({_PATH})[ ~]*\]$"
_IN_MARKDOWN = r"!\[[^\]\[\n]{0,300}\]\(([^\s()]{1,1000})\)"
_PICTURE_KEYS = ("image", "image_url", "image_path", "screenshot_path")


def picture_type(data: bytes) -> str | None:
    """Tell a picture's type by its first bytes."""
    return next((name for name, opening in PICTURE_TYPES.items() if re.match(opening, data, re.DOTALL)), None)


def inline_picture(address: str) -> tuple[str, bytes] | None:
    """Return the type and the bytes of the picture in a `data:` URL."""
    with suppress_and_log(binascii.Error):
        if found := re.fullmatch(_INLINE, address):
            return found[1], base64.b64decode(found[2] + "==")
    return None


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
