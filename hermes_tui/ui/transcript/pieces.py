"""A message and its tool calls as pieces, each of which is drawn only when it comes into view."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from hermes_tui.history.labels import speaker
from hermes_tui.history.payload import gist, readable
from hermes_tui.history.records import Message
from hermes_tui.history.turns import ToolUse
from hermes_tui.text.cells import width
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import Spans, clipped, restyled, span, spread
from hermes_tui.ui.transcript.chunks import Chunk, markdown_chunks, plain_chunks, typed_chunks
from hermes_tui.ui.transcript.markdown import Line, chunk_lines, plain_lines

_NOTICE_LINES = 4
Fold = tuple[int, str, int]
"""A message id, the kind of fold, and its number within the message."""


class Piece(NamedTuple):
    draw: Callable[[int], list[Line]]
    source: str = ""
    """The stored text behind it, for finding a hit without drawing."""
    row_id: int = 0
    reuse: object = None
    """Pieces with the same value look the same. It lets a streaming reply keep its finished blocks."""


class SubagentLink(NamedTuple):
    session_id: str


class DecodedToolUse(NamedTuple):
    """A tool use, decoded once."""

    use: ToolUse
    arguments: str
    result: str
    failed: bool
    subagents: Sequence[str]

    @classmethod
    def of(cls, use: ToolUse, subagents: Sequence[str]) -> "DecodedToolUse":
        arguments = readable(use.call.arguments) if use.call else ""
        shown, failed = (use.result.shown, use.result.failed) if use.result else ("", False)
        return cls(use, arguments, shown, failed, subagents)


def one_row(spans: Spans, right: Sequence[Segment] = (), target: object = None) -> Piece:
    def draw(cells: int) -> list[Line]:
        return [Line(spread(spans, right, cells) if right and cells > 30 else clipped(spans, cells), target=target)]

    return Piece(draw)


GAP = one_row([])


def rule(text: str, style: Style) -> Piece:
    def draw(cells: int) -> list[Line]:
        return [Line(clipped([span(f"── {text} " + "─" * (cells - width(text) - 4), style)], cells))]

    return Piece(draw)


def paragraph(text: str, style: Style | None = None) -> Piece:
    return Piece(lambda cells: plain_lines(text, cells, style))


def split_notice(message: Message) -> tuple[str, str]:
    """A long notice shows its first line, and folds the rest."""
    headline, _newline, details = message.text.partition("\n")
    is_long = message.kind == "notice" and details.count("\n") >= _NOTICE_LINES
    return (headline, details.strip()) if is_long else (message.text, "")


def _clock(moment: float | None) -> str:
    if moment is None:
        return ""
    this_year = local_time(moment, "%Y") == time.strftime("%Y")
    today = local_time(moment, "%Y%j") == time.strftime("%Y%j")
    return local_time(moment, "%H:%M" if today else "%m-%d %H:%M" if this_year else "%Y-%m-%d %H:%M")


class Composer:
    def __init__(self, colours: Colours, is_open: Callable[[Fold], bool], *, running: bool = False) -> None:
        self._running = running
        self._colours = colours
        self._is_open = is_open

    def heading(self, message: Message | None, remark: str) -> Piece:
        colours = self._colours
        voices = {"user": colours.primary, "assistant": colours.good, "summary": colours.warning}
        voice = voices.get(message.role if message.kind == "message" else message.kind) if message else None
        spans = [span(speaker(message), (voice or colours.quiet) + colours.strong)]
        spans += [span(f" · {clock}", colours.quiet)] if message and (clock := _clock(message.timestamp)) else []
        return one_row(spans + ([span(f" · {remark}", colours.quiet + Style(italic=True))] if remark else []))

    def _markdown(self, text: str, row_id: int, style: Style | None = None, *, typed: bool = False) -> Iterator[Piece]:
        def piece(chunk: Chunk) -> Piece:
            def draw(cells: int) -> list[Line]:
                lines = chunk_lines(chunk, cells - 2 * bool(style), self._colours)
                if style is None:
                    return lines
                return self._inside_fold([line._replace(spans=restyled(line.spans, style)) for line in lines])

            return Piece(draw, chunk.text, row_id, (chunk, style))

        return map(piece, typed_chunks(text) if typed else markdown_chunks(text))

    def _inside_fold(self, lines: list[Line]) -> list[Line]:
        return [line._replace(indent=[span("│ ", self._colours.faint), *line.indent]) for line in lines]

    def _plain(self, text: str, row_id: int, style: Style | None = None) -> Iterator[Piece]:
        def piece(chunk: str) -> Piece:
            return Piece(lambda cells: self._inside_fold(plain_lines(chunk, max(1, cells - 2), style)), chunk, row_id)

        return map(piece, plain_chunks(text) if text else ())

    def _fold(self, fold: Fold, title: Spans, about: str, size: Spans) -> Piece:
        quiet = self._colours.quiet
        return one_row(
            [span("▾ " if self._is_open(fold) else "▸ ", quiet), *title, span(f"  {one_line(about, 200)}", quiet)],
            size,
            fold,
        )

    def _size(self, text: str) -> Spans:
        return [span(ngettext("{n} line", "{n} lines", text.count("\n") + 1 if text else 0), self._colours.quiet)]

    def _aside(self, fold: Fold, title: str, text: str, body: Iterator[Piece]) -> Iterator[Piece]:
        is_open = self._is_open(fold)
        yield self._fold(fold, [span(title, self._colours.secondary)], "" if is_open else text, self._size(text))
        yield from body if is_open else ()

    def body(self, message: Message) -> Iterator[Piece]:
        quiet, row_id = self._colours.quiet, message.id
        if message.context:
            shown = self._plain(message.context, row_id, quiet)
            yield from self._aside((row_id, "context", 0), _("context"), message.context, shown)
        if message.reasoning:
            shown = self._markdown(message.reasoning, row_id, quiet + Style(italic=True))
            yield from self._aside((row_id, "reasoning", 0), _("reasoning"), message.reasoning, shown)
        if message.kind == "notice":
            headline, details = split_notice(message)
            yield from self._plain(headline, row_id, quiet)
            if details:
                shown = self._plain(details, row_id, quiet)
                yield from self._aside((row_id, "details", 0), _("details"), details, shown)
        elif message.is_typed:
            yield from self._markdown(message.text, row_id, typed=True)
        else:
            yield from self._markdown(message.text, row_id, quiet if message.kind == "summary" else None)

    def tool(self, fold: Fold, opened: DecodedToolUse) -> Iterator[Piece]:
        colours, (call, result) = self._colours, opened.use
        missing = span("…", colours.accent) if self._running else span(_("no result"), colours.warning)
        size = self._size(opened.result) if result else [missing]
        size = [span(f"{_('failed')} · ", colours.error), *size] if opened.failed else size
        name = [span(one_line(opened.use.name, 40), colours.secondary)]
        yield self._fold(fold, name, gist(call.arguments) if call else "", size)._replace(source=opened.use.name)
        for child in opened.subagents:
            link = [
                span("  ↳ ", colours.quiet),
                span(_("Sub-agent {id}").format(id=one_line(child)), colours.primary + Style(underline=True)),
            ]
            yield one_row(link, target=SubagentLink(child))
        if self._is_open(fold):
            yield from self._plain(opened.arguments, fold[0], colours.quiet)
            yield from self._plain(opened.result, result.id if result else 0)
