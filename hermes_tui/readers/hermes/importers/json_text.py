"""The values in a text file: one JSON value to a line, or whole documents."""

import io
import json
import re
from collections.abc import Iterator
from itertools import count
from typing import IO

from hermes_tui.readers.hermes.importers import sources
from hermes_tui.readers.hermes.importers.sources import BadInput
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

_DECODER = json.JSONDecoder(strict=False)
_CONTENT = re.compile(r"[^\s\0\ufeff]")
_PIECE = 2**20


def too_deep() -> BadInput:
    return BadInput(_("It is nested more than {n} levels deep.").format(n=sources.MOST_JSON_LEVELS))


def too_large() -> BadInput:
    message = _("It has more than {megabytes} MB or {values} values.")
    return BadInput(
        message.format(megabytes=sources.MOST_RECORD_CHARACTERS >> 20, values=f"{sources.MOST_RECORD_VALUES:,}")
    )


def _values(text: str) -> Iterator[object | BadInput]:
    """Lists are taken apart, also one that is wrapped as `{"sessions": […]}`. An error ends them."""
    if len(text) > sources.MOST_RECORD_CHARACTERS or sum(map(text.count, ",[{")) > sources.MOST_RECORD_VALUES:
        yield too_large()
        return
    if valid_unicode(text) != text:
        yield BadInput(_("It is not UTF-8 text."))
        return
    position = 0
    try:
        while start := _CONTENT.search(text, position):
            value, position = _DECODER.raw_decode(text, start.start())
            if isinstance(value, dict) and isinstance(value.get("sessions"), list) and "messages" not in value:
                value = value["sessions"]
            yield from value if isinstance(value, list) else [value]
    except RecursionError:
        yield too_deep()
    except ValueError:
        yield BadInput(_("It is not valid JSON, or is cut short."))


def _opens_document(line: str) -> bool:
    return "".join(line[:100].split()) in ("{", "[", "[{", '{"sessions":', '{"sessions":[', '{"sessions":[{')


def json_values(stream: IO[bytes], size: int) -> Iterator[tuple[int | None, object | BadInput]]:
    """Each with its line's number, if it has a line to itself."""
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    text, limit, is_first = io.TextIOWrapper(stream, encoding, "surrogateescape"), sources.MOST_RECORD_CHARACTERS, True
    for number in count(1):
        if not (line := text.readline(limit + 1)):
            return
        if is_first and _opens_document(line):
            yield from ((None, value) for value in ([too_large()] if size > limit else _values(line + text.read())))
            return
        is_first = is_first and line.isspace()
        yield from ((number, value) for value in _values(line))
        while line and not line.endswith("\n"):
            line = text.readline(_PIECE)
