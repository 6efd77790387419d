"""What a transcript is made of: places, folds, and pieces that become lines only when they come into view.

An empty reader needs only this module, so the others are imported after the first frame.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from rich.segment import Segment
from rich.style import Style

from hermes_tui.query.terms import Term
from hermes_tui.text.cells import width
from hermes_tui.text.fold import fold as folded
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.spans import Colours, Spans, clipped, span, spread, width_of, wrapped

CHUNK = 2000
"""About the most characters that are drawn at once."""
_TWO_COLUMNS_FROM = 30


class Place(NamedTuple):
    item: int = 0
    piece: int = 0
    line: int = 0


class Fold(NamedTuple):
    row_id: int
    kind: Literal[
        "context", "reasoning", "details", "attached", "tool", "raw", "matches", "series", "series with reasoning"
    ]
    """A call also has `raw` for its stored form, and `matches` for hits in fields that are not drawn."""
    number: int = 0
    """Of the call or attachment within its message."""

    @property
    def is_series(self) -> bool:
        return self.kind.startswith("series")


class SubagentLink(NamedTuple):
    session_id: str


class PictureLink(NamedTuple):
    address: str


class DrawOptions(NamedTuple):
    """How a transcript is drawn: its colours and width, what is unfolded, and which terms are marked."""

    colours: Colours
    cells: int = 80
    tools: bool = False
    reasoning: bool = False
    terms: tuple[Term, ...] = ()
    picture_key: str = ""

    def opens(self, fold: Fold) -> bool:
        """Tell whether a fold is open by default."""
        if self.tools and (fold.kind == "tool" or fold.is_series):
            return True
        return self.reasoning and fold.kind in ("reasoning", "series with reasoning")

    def terms_in(self, text: str) -> set[Term]:
        searched = folded(text) if self.terms else ""
        return {term for term in self.terms if term.occurs_in(searched)}


class Line(NamedTuple):
    spans: Spans
    joiner: str = "\n"
    """What stood between this line and the next before wrapping."""
    indent: Spans | tuple[()] = ()
    """Drawn before the spans, and never copied or searched."""
    fill: Style | None = None
    target: Any = None
    """What a click on the line acts on."""
    has_hit: bool = False

    def drawn(self, cells: int) -> Spans:
        spans = [*self.indent, *self.spans]
        if not (fill := self.fill):
            return spans
        return [span(each.text, fill + each.style) for each in (*spans, span(" " * (cells - width_of(spans))))]


BLANK = Line([])


def plain_lines(text: str, cells: int, style: Style | None = None) -> list[Line]:
    return [
        Line(*each) for line in sanitise(text).expandtabs(4).split("\n") for each in wrapped([span(line, style)], cells)
    ]


class Slice(NamedTuple):
    """Whole lines, but for one that is longer than a chunk."""

    text: str
    starts_line: bool
    ends_line: bool


def slices(text: str) -> Iterator[Slice]:
    start, starts_line = 0, True
    while len(text) - start > CHUNK:
        end = text.rfind("\n", start, start + CHUNK)
        if end < 0:
            end = max(text.rfind(" ", start + CHUNK // 2, start + CHUNK) + 1, 0) or start + CHUNK
        ends_line = text[end] == "\n"
        yield Slice(text[start:end], starts_line, ends_line)
        start, starts_line = end + ends_line, ends_line
    yield Slice(text[start:], starts_line, True)


class Piece(NamedTuple):
    draw: Callable[[int], list[Line]]
    source: str = ""
    """The stored text behind it, for finding a hit without drawing."""
    row_id: int = 0
    reuse: object = None
    """Pieces with the same value look the same. It lets a streaming reply keep its finished blocks."""
    fold: Fold | None = None
    """The one that this is the line of."""


def two_columns(left: Sequence[Segment], right: Sequence[Segment], cells: int) -> Spans:
    return spread(left, [span(" "), *right], cells) if right and cells > _TWO_COLUMNS_FROM else clipped(left, cells)


def one_row(spans: Spans, right: Sequence[Segment] = (), target: object = None) -> Piece:
    def draw(cells: int) -> list[Line]:
        return [Line(two_columns(spans, right, cells), target=target)]

    return Piece(draw, fold=target if isinstance(target, Fold) else None)


GAP = one_row([])


def rule(text: str, style: Style) -> Piece:
    def draw(cells: int) -> list[Line]:
        if width(text) + 3 > cells:
            return plain_lines(f"── {text}", cells, style)
        return [Line(clipped([span(f"── {text} " + "─" * (cells - width(text) - 4), style)], cells))]

    return Piece(draw)


def centred_rule(text: str, style: Style, line_style: Style) -> Piece:
    def draw(cells: int) -> list[Line]:
        rest = max(0, cells - width(text) - 2)
        spans = [span("─" * (rest // 2), line_style), span(f" {text} ", style), span("─" * -(-rest // 2), line_style)]
        return [Line(clipped(spans, cells))]

    return Piece(draw)


def paragraph(text: str, style: Style | None = None) -> Piece:
    return Piece(lambda cells: plain_lines(text, cells, style))


def slice_piece(part: Slice, draw: Callable[[Slice, int], list[Line]], row_id: int) -> Piece:
    def whole(cells: int) -> list[Line]:
        lines = draw(part, cells)
        return lines if part.ends_line else [*lines[:-1], lines[-1]._replace(joiner="")]

    return Piece(whole, part.text, row_id)


def styled_pieces(text: str, row_id: int, style_lines: Callable[[str], Iterable[Spans]]) -> Iterator[Piece]:
    """Draw text of any length, wrapped. `style_lines` gets a sanitised slice of it, and colours each line."""

    def draw(part: Slice, cells: int) -> list[Line]:
        lines = style_lines(sanitise(part.text).expandtabs(4))
        return [Line(*each) for line in lines for each in wrapped(line, cells)]

    return (slice_piece(part, draw, row_id) for part in (slices(text) if text else ()))


def plain_pieces(text: str, row_id: int, style: Style | None = None) -> Iterator[Piece]:
    return styled_pieces(text, row_id, lambda part: ([span(line, style)] for line in part.split("\n")))


def inset(piece: Piece, margin: Spans, fill: Style | None = None, right: int = 0) -> Piece:
    """Put `margin` before each line of a piece, and lay it on `fill` where a line has none of its own."""

    def draw(cells: int) -> list[Line]:
        lines = piece.draw(max(1, cells - width_of(margin) - right))
        return [line._replace(indent=[*margin, *line.indent], fill=line.fill or fill) for line in lines]

    return Piece(draw, piece.source, piece.row_id, piece.reuse and (piece.reuse, *margin, fill), piece.fold)
