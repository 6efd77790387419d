"""Styled text as lists of Rich segments. Stored text only ever enters the screen this way, never as markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from hermes_tui.text.cells import fitting, width

Spans = list[Segment]
_NO_STYLE = Style()
_NEVER_FIRST = "，。、；：！？）】》」』”’…ー々,.;:!?)"
_NEVER_LAST = "（【《「『“‘("


def span(text: str, style: Style | None = None) -> Segment:
    return Segment(text, style or _NO_STYLE)


def text_of(spans: Iterable[Segment]) -> str:
    return "".join(each.text for each in spans)


def width_of(spans: Iterable[Segment]) -> int:
    return sum(width(each.text) for each in spans)


def cut(spans: Sequence[Segment], start: int, end: int) -> Spans:
    """Return the part between two character offsets."""
    kept, position = [], 0
    for each in spans:
        if position >= end:
            break
        if text := each.text[max(0, start - position) : end - position]:
            kept.append(Segment(text, each.style))
        position += len(each.text)
    return kept


def restyled(spans: Sequence[Segment], style: Style) -> Spans:
    return [Segment(each.text, (each.style or _NO_STYLE) + style) for each in spans]


def painted(spans: Sequence[Segment], ranges: Iterable[tuple[int, int]], style: Style) -> Spans:
    """Add a style to these ranges of characters."""
    result: Spans = []
    position = 0
    for start, end in ranges:
        start = max(start, position)
        if end > start:
            result += [*cut(spans, position, start), *restyled(cut(spans, start, end), style)]
            position = end
    return result + cut(spans, position, 2**62)


def clipped(spans: Sequence[Segment], cells: int) -> Spans:
    text = text_of(spans)
    if width(text) <= cells:
        return list(spans)
    kept = cut(spans, 0, fitting(text, cells - 1))
    return [*kept, span("…", kept[-1].style if kept else None)] if cells > 0 else []


def spread(left: Sequence[Segment], right: Sequence[Segment], cells: int) -> Spans:
    """Put `left` and `right` at the two ends of a line. If there is no room for both, `left` is clipped."""
    room = cells - width_of(right)
    shown = clipped(left, room - bool(right))
    return [*shown, span(" " * max(0, room - width_of(shown))), *right]


def _is_wide(char: str) -> bool:
    if char < "\u2e80":
        return "\u0e00" <= char <= "\u0e7f"
    return char <= "\ua4cf" or "\uf900" <= char <= "\ufaff" or "\uff00" <= char <= "\uffef"


def _break_before(text: str, start: int, limit: int) -> int:
    """Find a line's end: at a space or between wide characters, but not so that a comma starts the next."""
    for at in range(limit, start + (limit - start) // 3, -1):
        before, after = text[at - 1], text[at]
        between_wide = (_is_wide(before) or _is_wide(after)) and after not in _NEVER_FIRST and before not in _NEVER_LAST
        if before == " " or after == " " or between_wide:
            return at
    return limit


def wrapped(spans: Sequence[Segment], cells: int, *, words: bool = True) -> Iterator[tuple[Spans, str]]:
    """Wrap one line of text. Each part comes with what joined it to the next: a space, nothing or a newline."""
    text, start = text_of(spans), 0
    if width(text) <= cells:
        yield list(spans), "\n"
        return
    while (limit := start + max(1, fitting(text[start : start + cells * 3 + 12], cells))) < len(text):
        end = _break_before(text, start, limit) if words else limit
        joiner = " " if words and text[end] == " " else ""
        yield cut(spans, start, end), joiner
        start = end + len(joiner)
    yield cut(spans, start, len(text)), "\n"


def strip_of(spans: Sequence[Segment], cells: int, base: Style) -> Strip:
    return Strip([Segment(each.text, base + each.style) for each in spans]).adjust_cell_length(cells, base)
