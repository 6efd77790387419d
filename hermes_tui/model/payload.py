"""JSON inside stored cells: tool arguments and results made readable and searchable, and how a call ended."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from hermes_tui.model.wrappers import IMAGE_PLACEHOLDER
from hermes_tui.text.safe import valid_unicode

MULTIMODAL_PREFIX = "\x00json:"
MAX_INDENTED_DEPTH = 20

DATA_IMAGE = re.compile(r"data:image/[\w.+-]{1,30};base64,[A-Za-z0-9+/=]{16,}")
COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_BODY_KEYS = ("output", "content", "result", "text", "diff")
_GIST_KEYS = ("command", "path", "goal", "query", "pattern", "url")
# Numbers stay as they were written, and a very long one cannot overflow anything.
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_LENIENT = json.JSONDecoder(parse_constant=str, strict=False)


def parse_json(text: str | None) -> object:
    """Parse a JSON cell, even if it was encoded twice. None if it holds no JSON."""
    value: object = text
    for _layer in range(2):
        if not isinstance(value, str):
            break
        try:
            value = _LENIENT.decode(value)
        except (ValueError, RecursionError):
            return None if value is text else value
    return value


def leading_json(text: str, decoder: json.JSONDecoder = _AS_WRITTEN) -> tuple[object, str] | None:
    """Parse the JSON at the start of `text`, and give what follows it too: Hermes appends advice to results."""
    stripped = text.removeprefix(MULTIMODAL_PREFIX).lstrip()
    if stripped[:1] in ("{", "[", '"'):
        try:
            value, end = decoder.raw_decode(stripped)
        except (ValueError, RecursionError):
            return None
        rest = stripped[end:]
        if not rest.strip() or rest.startswith("\n" if isinstance(value, dict) else "\n\n["):
            return value, rest
    return None


def _parse(text: str) -> tuple[object, str]:
    value, rest = leading_json(text) or (text, "")
    return value, rest.strip()


def fields_of(text: str) -> dict[str, object]:
    """Parse the object in a payload, even if it was encoded twice. Numbers stay text. Empty if there is none."""
    value, _rest = _parse(text)
    if isinstance(value, str) and value is not text:
        value, _rest = _parse(value)
    return value if isinstance(value, dict) else {}


def _tidy(text: str) -> str:
    if "\x1b" in text:
        text = COLOUR_CODE.sub("", text)
    if "data:image/" in text:
        text = DATA_IMAGE.sub(IMAGE_PLACEHOLDER, text)
    return valid_unicode(text)


def _leaves(value: object) -> list[str]:
    found, waiting = [], [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            found.append(item)
        elif isinstance(item, dict):
            waiting += reversed(item.values())
        elif isinstance(item, list):
            waiting += reversed(item)
    return found


def searchable_values(text: str) -> list[str]:
    """List the strings and numbers in a payload, without its keys."""
    value, rest = _parse(text)
    return [_tidy(leaf) for leaf in (*_leaves(value), rest) if leaf]


def _lines(value: object, depth: int) -> list[str]:
    if isinstance(value, str):
        return [value]
    if not isinstance(value, dict | list):
        return [json.dumps(value)]
    if depth >= MAX_INDENTED_DEPTH:
        return _leaves(value)
    labelled = (
        [(f"{key}:", item) for key, item in value.items()] if isinstance(value, dict) else [("-", i) for i in value]
    )
    lines = []
    for label, item in labelled:
        if item is None or item in ("", [], {}):
            continue
        inner = "\n".join(_lines(item, depth + 1))
        separator = "\n  " if label != "-" and ("\n" in inner or isinstance(item, dict | list)) else " "
        lines.append(label + separator + inner.replace("\n", "\n  "))
    return lines


def readable(text: str) -> str:
    """Write a payload as plain lines: the main output bare, then the other fields as `key: value`."""
    value, rest = _parse(text)
    body = []
    if isinstance(value, dict):
        key = next((key for key in _BODY_KEYS if isinstance(value.get(key), str)), None)
        if key is not None:
            body.append(value.pop(key).rstrip("\n"))
    return _tidy("\n".join(part for part in (*body, *_lines(value, 0), rest) if part))


def gist(arguments: str) -> str:
    """Pick the one argument that says most about a call."""
    value, _rest = _parse(arguments)
    telling = [value[key] for key in _GIST_KEYS if key in value] if isinstance(value, dict) else []
    return _tidy(next(iter(_leaves([*telling, value])), ""))


# The few results that Hermes words itself, in place of a tool's JSON.
_NEVER_RAN = re.compile(
    r"Tool '[^'\n]*' does not exist|Error executing tool '[^'\n]*': |\[Tool execution (?:cancelled|skipped) — "
)
_PRUNED_COMMAND = re.compile(r"\[terminal\] ran `.*` -> exit (-?\d{1,10}), \d+ lines output\Z", re.DOTALL)
_EXIT_CODE = re.compile(r"-?[0-9]{1,10}")


class CallOutcome(NamedTuple):
    failed: bool | None = None
    """None while there is no result."""
    exit_code: int | None = None


def outcome_in(fields: Mapping[str, object]) -> CallOutcome:
    written = fields.get("exit_code")
    code = int(written) if isinstance(written, str) and _EXIT_CODE.fullmatch(written) else None
    # Hermes explains a code that is no failure, such as grep's when it finds nothing.
    bad_exit = bool(code) and not fields.get("exit_code_meaning")
    has_error = fields.get("error") not in (None, False, "", "0", [], {})
    return CallOutcome(bad_exit or has_error or fields.get("success") is False or fields.get("status") == "error", code)


def outcome_of_text(result: str) -> CallOutcome:
    """Read the outcome of a result that is no JSON object."""
    if pruned := _PRUNED_COMMAND.match(result):
        return CallOutcome(int(pruned[1]) != 0, int(pruned[1]))
    return CallOutcome(bool(_NEVER_RAN.match(result)))


def outcome_of(result: str) -> CallOutcome:
    fields = fields_of(result)
    return outcome_in(fields) if fields else outcome_of_text(result)
