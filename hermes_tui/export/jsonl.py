"""JSONL in Hermes' layout: a session per line, with every column and every row, compacted and undone ones too."""

import math
from collections.abc import Iterator, Mapping

from hermes_tui.export.document import Document
from hermes_tui.model.content import stored_content
from hermes_tui.model.payload import parse_json
from hermes_tui.system.log import handled
from hermes_tui.text.safe import to_json


def _value(document: Document, name: str, cell: object) -> object:
    if isinstance(cell, bytes):
        cell = cell.hex() if name == "display_identity" else cell.decode(errors="replace")
    if isinstance(cell, float) and not math.isfinite(cell):
        return None
    if not isinstance(cell, str):
        return cell
    masked = document.masking.masker.cell(cell)  # This counts the secrets, also of an export that stays whole.
    text = masked if document.options.masks else cell
    # Hermes exports these two decoded.
    decoded = stored_content(text) if name == "content" else parse_json(text) if name == "tool_calls" else None
    return decoded if decoded is not None and _is_writable(decoded) else text


def _is_writable(value: object) -> bool:
    """Whether strict JSON can hold it, also inside the session's object. If not, the stored text is written."""
    try:
        return isinstance(value, str) or bool(to_json([[[value]]]))
    except (ValueError, RecursionError) as error:
        handled(error)
        return False


def _object(document: Document, row: Mapping[str, object]) -> str:
    return to_json({name: _value(document, name, cell) for name, cell in row.items()})


def jsonl(document: Document) -> Iterator[str]:
    for session_id in document.sessions():
        session, messages = document.raw_session(session_id)
        yield _object(document, session).removesuffix("}") + ', "messages": ['
        for position, message in enumerate(messages):
            yield (", " if position else "") + _object(document, message)
        yield "]}\n"
