"""The transcript is made of pieces, each of which is drawn only when it comes into view."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from hermes_tui.text.cells import width
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.spans import Spans, clipped, span, spread, width_of, wrapped
from hermes_tui.ui.transcript.markdown import Line, Slice, plain_lines, slices
from hermes_tui.ui.transcript.places import Fold

_TWO_COLUMNS_FROM = 30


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
