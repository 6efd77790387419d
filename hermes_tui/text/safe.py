"""Stored text stays text: nothing in it may act on a terminal."""

import json
import re

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CONTROL_PICTURES = 0x2400


def _stand_in(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(_CONTROL_PICTURES + code) if code < 0x20 else "\ufffd"


def sanitise(text: str) -> str:
    """Replace control characters (except newline and tab), bidi overrides and lone surrogates with visible ones."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _UNSAFE.sub(_stand_in, text)


def one_line(text: str, limit: int = 500) -> str:
    """Give the start of `text`, sanitised and on one line."""
    return " ".join(sanitise(text.lstrip()[: limit * 2]).split())[:limit]


def valid_unicode(text: str) -> str:
    """Replace lone surrogates, which JSON escapes and command lines can carry and UTF-8 cannot."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def to_json(value: object, indent: int | None = None) -> str:
    """Write strict JSON that is valid UTF-8 and safe to print."""
    encoded = json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)
    return _RAW_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", valid_unicode(encoded))
