"""Reading SQLite cells as text, numbers and times. Any cell can hold any value, so none of these functions raises."""

from collections.abc import Sequence
from datetime import datetime

from hermes_tui.text.safe import valid_unicode

_LATEST_BELIEVABLE = 7_258_118_400  # The year 2200.
_LARGEST_COUNT = 2**48
_LARGEST_COST = 1e9
_ODD_KEY = "\ufffd"


class BrokenText(str):
    """Text that was not valid UTF-8. It remembers its bytes, so that a broken id can still be looked up."""

    raw: bytes


def lenient_text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        broken = BrokenText(raw.decode(errors="replace"))
        broken.raw = raw
        return broken


def text(cell: object) -> str | None:
    if cell is None or type(cell) is str:
        return cell
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _number(cell: object) -> float:
    if isinstance(cell, int | float):
        return cell
    try:
        return float(text(cell) or 0)
    except ValueError:
        return 0


def count(cell: object) -> int:
    number = cell if type(cell) is int else _number(cell)
    return int(number) if 0 < number < _LARGEST_COUNT else 0


def money(cell: object) -> float:
    number = _number(cell)
    return float(number) if 0 < number < _LARGEST_COST else 0.0


def flag(cell: object) -> bool:
    return bool(cell) and count(cell) > 0


def moment(cell: object) -> float | None:
    if cell is None:
        return None
    seconds = cell if type(cell) is float else _number(cell)
    if not seconds and isinstance(cell, str | bytes):
        try:
            seconds = datetime.fromisoformat((text(cell) or "").strip()).timestamp()
        except (ValueError, OverflowError, OSError):
            return None
    return float(seconds) if 0 < seconds < _LATEST_BELIEVABLE else None


def key(cell: object, rowid: int | None = None) -> str:
    """Spell a session id as text. One that would not survive as text gets a spelling that `among` can turn back."""
    if type(cell) is str:
        # SQLite's JSON functions end a string at a NUL, and an empty id would pass for none.
        is_plain = cell and cell[0] != _ODD_KEY and "\0" not in cell
        return cell if is_plain else f"{_ODD_KEY}text-{cell.encode().hex()}"
    if isinstance(cell, BrokenText):
        return f"{_ODD_KEY}text-{cell.raw.hex()}"
    if isinstance(cell, bytes):
        return f"{_ODD_KEY}blob-{cell.hex()}"
    if cell is None:
        return f"{_ODD_KEY}null-" if rowid is None else f"{_ODD_KEY}row-{rowid}"
    return str(cell)


def is_respelled(session_key: str) -> bool:
    return session_key.startswith(_ODD_KEY)


def among(column: str, keys: Sequence[str]) -> tuple[str, list[object]]:
    """Give a condition, with its parameters, that holds where `column` is one of these ids."""
    marks: list[str] = []
    values: list[object] = []
    others: list[str] = []
    for each in keys:
        kind, _dash, spelled = each[1:].partition("-") if each.startswith(_ODD_KEY) else ("", "", "")
        if kind == "null":
            others.append(f"{column} IS NULL")
        elif kind == "row" and spelled.isdecimal() and len(spelled) < 19:
            others += [f"rowid = {int(spelled)}"] if column == "id" else []
        elif kind in ("text", "blob") and len(spelled) % 2 == 0 and not spelled.strip("0123456789abcdef"):
            marks.append("CAST(? AS TEXT)" if kind == "text" else "?")
            values.append(bytes.fromhex(spelled))
        else:
            marks.append("?")
            values.append(valid_unicode(each))
    return "(" + " OR ".join([f"{column} IN ({','.join(marks)})", *others]) + ")", values
