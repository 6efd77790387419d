"""Drawing code in the theme's colours: as a block, a numbered file or a diff. Only the slices in view are drawn."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple

from rich.style import Style

from hermes_tui.model.activity import FileChange
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.spans import Colours, Spans, painted, span, text_of, width_of, wrapped
from hermes_tui.ui.transcript.pieces import Line, Piece, Slice, slice_piece, slices

if TYPE_CHECKING:
    from pygments.lexer import Lexer

LINE_NUMBER = re.compile(r"^ {0,8}(\d{1,9})\|", re.MULTILINE)
"""What `read_file` puts before each line."""
_FILE_HEADER = re.compile(r"--- .*\n\+\+\+ .*\n")
_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d{1,9})(?:,(\d{1,9}))? @@")
# Pygments' lexers can take quadratic time on one long line.
_LONGEST_HIGHLIGHTED_LINE = 500
_LONGEST_HIGHLIGHTED = 20_000
_COLOUR_NAMES = {
    "Comment": "quiet",
    "Keyword": "secondary",
    "Operator.Word": "secondary",
    "Literal.String": "good",
    "Literal.Number": "accent",
    "Name.Function": "primary",
    "Name.Class": "warning",
    "Name.Builtin": "primary",
    "Name.Tag": "primary",
    "Name.Decorator": "warning",
    "Name.Variable": "accent",
    "Generic.Inserted": "good",
    "Generic.Deleted": "error",
    "Generic.Subheading": "primary",
}


@lru_cache(maxsize=64)
def _lexer(language: str) -> "Lexer | None":
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=True)
    except ClassNotFound:
        return None


@cache
def _languages_by_pattern() -> dict[str, str]:
    """Map file names to languages. Pygments' own look-up imports every candidate, and scans for plug-ins."""
    from pygments.lexers import get_all_lexers

    found: dict[str, str] = {}
    for _name, aliases, patterns, _types in get_all_lexers(plugins=False):
        for pattern in patterns if aliases else ():
            if pattern not in found or pattern.removeprefix("*.") in aliases:
                found[pattern] = aliases[0]
    return found | {"*.txt": "", "*.h": "c", "*.html": "html", "*.xml": "xml"}


def language_of(path: str) -> str:
    name, languages = path.replace("\\", "/").rpartition("/")[2], _languages_by_pattern()
    return languages.get(name) or languages.get(f"*.{name.rpartition('.')[2].lower()}" if "." in name else "", "")


@lru_cache(maxsize=512)
def _style(token: object, colours: Colours) -> Style | None:
    kind = str(token).removeprefix("Token.")
    return next((getattr(colours, name) for prefix, name in _COLOUR_NAMES.items() if kind.startswith(prefix)), None)


def highlighted(code: str, language: str, colours: Colours) -> list[Spans]:
    """Colour each line of `code`, which must be sanitised."""
    plain = code.expandtabs(4).split("\n")
    modest = len(code) <= _LONGEST_HIGHLIGHTED and max(map(len, plain)) <= _LONGEST_HIGHLIGHTED_LINE
    lexer = _lexer(language.lower()) if language and modest else None
    if lexer is None:
        return [[span(line)] for line in plain]
    lines: list[Spans] = [[]]
    for token, text in lexer.get_tokens("\n".join(plain) + "\n"):
        for position, part in enumerate(text.split("\n")):
            lines += [[]] if position else []
            lines[-1] += [span(part, _style(token, colours))] if part else []
    return lines[: len(plain)]


def code_lines(code: str, language: str, cells: int, colours: Colours) -> list[Line]:
    return [
        Line(spans, joiner, [span("↪" if at else " ", colours.quiet)], colours.code)
        for line in highlighted(code, language, colours)
        for at, (spans, joiner) in enumerate(wrapped(line, max(1, cells - 2), words=False))
    ]


def _rows(part: Slice) -> list[str]:
    """Split a slice into lines. A carriage return starts none, or the numbers would go wrong."""
    return sanitise(part.text.replace("\r\n", "\n").removesuffix("\r").replace("\r", "␍")).split("\n")


def _numbered(
    spans: Spans, number: object, digits: int, cells: int, colours: Colours, fill: Style | None
) -> list[Line]:
    margin = [span(f"{number:>{digits}} " if digits else "", colours.quiet)]
    below = [span(f"{'↪':>{digits}} " if digits else "", colours.quiet)]
    lines = wrapped(spans, max(1, cells - width_of(margin)), words=False)
    return [Line(each, joiner, below if at else margin, fill) for at, (each, joiner) in enumerate(lines)]


def file_pieces(
    text: str, path: str, colours: Colours, row_id: int = 0, *, has_numbers: bool = False
) -> Iterator[Piece]:
    """Draw a file. With `has_numbers`, the text is as `read_file` gives it."""
    text = text.removesuffix("\n")
    last = LINE_NUMBER.match(text, text.rfind("\n") + 1) if has_numbers else None
    digits = len(last[1] if last else str(text.count("\n") + 1))

    def draw(first: int, part: Slice, cells: int) -> list[Line]:
        rows = _rows(part)
        numbers: list[object] = [*range(first, first + len(rows))]
        if has_numbers:
            found = [LINE_NUMBER.match(row) if at or part.starts_line else None for at, row in enumerate(rows)]
            numbers = [each[1] if each else "" for each in found]
            rows = [row[each.end() :] if each else row for row, each in zip(rows, found, strict=True)]
        numbers[0] = numbers[0] if part.starts_line else "↪"
        code = zip(highlighted("\n".join(rows), language_of(path), colours), numbers, strict=True)
        return [line for spans, number in code for line in _numbered(spans, number, digits, cells, colours, None)]

    number = 1
    for part in slices(text):
        yield slice_piece(part, partial(draw, number), row_id)
        number += part.text.count("\n") + part.ends_line


class _DiffPlace(NamedTuple):
    """Where a slice of a diff begins."""

    number: int = 0
    """In the new file; 0 outside a hunk that has line numbers."""
    sign: str = ""
    """Of the last line that was begun."""

    def after(self, part: Slice) -> "_DiffPlace":
        text, number = "\n" * part.starts_line + part.text, self.number
        if (start := text.rfind("\n@@")) >= 0:
            number = int(hunk[1]) if (hunk := _HUNK.match(text, start + 1)) else 0
        body, last = text[start + 1 :], text.rfind("\n")
        number += body.count("\n") - body.count("\n-") - body.count("\n\\") if number else 0
        return _DiffPlace(number, text[last + 1 : last + 2] if last >= 0 else self.sign)


def _shared_start(one: str, other: str) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _changed_words(signs: list[str], texts: list[str]) -> dict[int, tuple[int, int]]:
    """Find what differs within each line, where as many lines were added as removed, and each pair is mostly alike."""
    found: dict[int, tuple[int, int]] = {}
    blocks = [(sign, list(rows)) for sign, rows in groupby(range(len(signs)), signs.__getitem__)]
    for (first, removed), (second, added) in pairwise(blocks):
        if (first, second) == ("-", "+") and len(removed) == len(added):
            for pair in zip(removed, added, strict=True):
                start = _shared_start(*(texts[at] for at in pair))
                end = _shared_start(*(texts[at][start:][::-1] for at in pair))
                if 3 * (start + end) >= max(len(texts[at]) for at in pair):
                    found |= {at: (start, len(texts[at]) - end) for at in pair if len(texts[at]) - end > start}
    return found


def _draw_diff(path: str, digits: int, colours: Colours, position: _DiffPlace, part: Slice, cells: int) -> list[Line]:
    rows, language = _rows(part), language_of(path)
    marks = [row[:1] if row[:1] in "+- " else "" for row in rows]
    marks[0] = marks[0] if part.starts_line else ""
    signs = [rows[0][:1] if part.starts_line else position.sign, *(row[:1] for row in rows[1:])]
    texts = [row[len(mark) :] for row, mark in zip(rows, marks, strict=True)]
    is_remark = [sign in ("@", "\\") for sign in signs]
    # Without backgrounds, the text's own colour has to tell the sides apart.
    language = language if colours.added else ""
    code = highlighted(
        "\n".join("" if skip else text for text, skip in zip(texts, is_remark, strict=True)), language, colours
    )
    changed = _changed_words(signs, [text_of(spans) for spans in code])
    sides = {
        "+": (colours.good, colours.added, colours.added_words),
        "-": (colours.error, colours.removed, colours.removed_words),
    }
    lines: list[Line] = []
    for at, (row, sign, spans) in enumerate(zip(rows, signs, code, strict=True)):
        number: object = "" if sign == "-" else position.number or ""
        starts_line = bool(at) or part.starts_line
        position = position.after(Slice(row, starts_line, True))
        ink, fill, emphasis = sides.get(sign, (None, None, None))
        if is_remark[at]:
            number, spans = "", [span(row.expandtabs(4), colours.quiet)]
        elif ink and emphasis is not None:
            spans = spans if language else [span(text_of(spans), ink)]
            spans = painted(spans, [changed[at]], emphasis) if at in changed else spans
        spans = [span(marks[at], ink), *spans]
        lines += _numbered(spans, number if starts_line else "↪", digits, cells, colours, fill)
    return lines


def diff_pieces(diff: str, path: str, colours: Colours, row_id: int = 0) -> Iterator[Piece]:
    """Draw one file's unified diff, or the looser form that a patch was asked in."""
    header = _FILE_HEADER.match(diff)
    body = diff[header.end() if header else 0 :].removesuffix("\n")
    last = _HUNK.match(body, body.rfind("\n@@") + 1)
    digits = len(str(int(last[1]) + int(last[2] or 1))) if last else 0
    position = _DiffPlace()
    for part in slices(body) if body else ():
        yield slice_piece(part, partial(_draw_diff, path, digits, colours, position), row_id)
        position = position.after(part)


def change_pieces(change: FileChange, colours: Colours, row_id: int = 0) -> Iterator[Piece]:
    if change.written is None:
        return diff_pieces(change.diff, change.path, colours, row_id)
    return file_pieces(change.written, change.path, colours, row_id)


def change_lines(change: FileChange, cells: int, colours: Colours) -> Iterator[Spans]:
    """Draw a change line by line, for a view that is not made of pieces."""
    return (line.drawn(cells) for piece in change_pieces(change, colours) for line in piece.draw(cells))


def line_counts(added: int, removed: int, colours: Colours) -> Spans:
    plus = [span(f"+{added:,}", colours.good)] if added or not removed else []
    return [*plus, *([span(f"{' ' if plus else ''}−{removed:,}", colours.error)] if removed else [])]
