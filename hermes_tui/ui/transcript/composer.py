"""A message and its tool calls as pieces."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rich.style import Style

from hermes_tui.model.attached import blocks_in
from hermes_tui.model.labels import speaker
from hermes_tui.model.pictures import picture_name, pictures_in
from hermes_tui.model.records import Message
from hermes_tui.model.wrappers import IMAGE_PLACEHOLDER
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.periods import short_time
from hermes_tui.text.safe import one_line
from hermes_tui.ui.spans import clipped, restyled, span, width_of
from hermes_tui.ui.transcript.calls import call_line, count_lines
from hermes_tui.ui.transcript.chunks import Chunk, markdown_chunks, typed_chunks
from hermes_tui.ui.transcript.items import Call
from hermes_tui.ui.transcript.markdown import Line, chunk_lines, plain_lines
from hermes_tui.ui.transcript.pieces import Piece, inset, one_row, plain_pieces
from hermes_tui.ui.transcript.places import DrawOptions, Fold, PictureLink, SubagentLink
from hermes_tui.ui.transcript.results import drawn_sections, raw_sections

_NOTICE_LINES = 4


def split_notice(message: Message) -> tuple[str, str]:
    """A long notice shows its first line, and folds the rest."""
    headline, _newline, details = message.text.partition("\n")
    is_long = message.kind == "notice" and details.count("\n") >= _NOTICE_LINES
    return (headline, details.strip()) if is_long else (message.text, "")


class Aside(NamedTuple):
    title: str
    text: str
    size: str = ""


def asides(message: Message) -> dict[Fold, Aside]:
    """A message's own folds, and what each hides."""
    context, blocks = blocks_in(message.context) if message.context else ("", [])
    if context and context.split() == " ".join(pictures_in(message)).split():  # The pictures' own lines say that.
        context = ""
    found = {
        Fold(message.id, "context"): Aside(_("context"), context),
        Fold(message.id, "reasoning"): Aside(_("reasoning"), message.reasoning),
        Fold(message.id, "details"): Aside(_("details"), split_notice(message)[1]),
    }
    for number, block in enumerate(blocks):
        found[Fold(message.id, "attached", number)] = Aside(block.name or _("context"), block.body or " ", block.size)
    return {fold: aside for fold, aside in found.items() if aside.text}


def _without_placeholders(text: str, pictures: int) -> str:
    for _picture in range(pictures):
        if text == IMAGE_PLACEHOLDER or text.endswith(f"\n{IMAGE_PLACEHOLDER}"):
            text = text.removesuffix(IMAGE_PLACEHOLDER).removesuffix("\n")
        else:
            text = text.removeprefix(f"{IMAGE_PLACEHOLDER}\n")
    return text


class Composer:
    def __init__(
        self, view: DrawOptions, is_open: Callable[[Fold], bool], folder: str = "", *, running: bool = False
    ) -> None:
        self._view = view
        self._colours = view.colours
        self._is_open = is_open
        self._folder = folder
        self._running = running
        self._rail = [span("│ ", view.colours.faint)]

    def message(self, message: Message | None, remark: str = "") -> Iterator[Piece]:
        """With its heading. What a person typed lies on a band of colour, or failing that beside a bar."""
        pieces = (self.heading(message, remark), *(self.body(message) if message else ()))
        if not (message and message.is_typed):
            return iter(pieces)
        edge = [span(" ") if self._colours.prompt else span("┃ ", self._colours.primary)]
        return (inset(piece, edge, self._colours.prompt, right=1) for piece in pieces)

    def heading(self, message: Message | None, remark: str = "") -> Piece:
        colours = self._colours
        voices = {"user": colours.primary, "assistant": colours.good, "summary": colours.warning}
        voice = voices.get(message.role if message.kind == "message" else message.kind) if message else None
        sign = "❯ " if message and message.is_typed else ""
        name = span(sign + speaker(message), (voice or colours.quiet) + colours.strong)
        moment = message.timestamp if message else None
        times = [] if moment is None else [short_time(moment), local_time(moment, "%H:%M")]
        remarks = [span(remark, colours.quiet + Style(italic=True))] if remark else []

        def draw(cells: int) -> list[Line]:
            """The date gives way to the labels, and the remark then takes a line of its own."""
            dot = span(" · ", colours.quiet)
            starts = [[name, dot, span(time, colours.quiet)] for time in times] or [[name]]
            for start in starts:
                if width_of(whole := [*start, dot, *remarks] if remarks else start) <= cells:
                    return [Line(whole)]
            first = next((start for start in starts if width_of(start) <= cells), [name])
            return [Line(clipped(first, cells)), *(plain_lines(remark, cells, remarks[0].style) if remarks else ())]

        return Piece(draw)

    def _markdown(self, text: str, row_id: int, style: Style | None = None, *, typed: bool = False) -> Iterator[Piece]:
        colours = self._colours

        def piece(chunk: Chunk) -> Piece:
            def draw(cells: int) -> list[Line]:
                lines = chunk_lines(chunk, cells, colours)
                return [line._replace(spans=restyled(line.spans, style)) for line in lines] if style else lines

            return Piece(draw, chunk.text, row_id, (chunk, style))

        return map(piece, typed_chunks(text) if typed else markdown_chunks(text))

    def _railed(self, pieces: Iterator[Piece], fill: Style | None = None) -> Iterator[Piece]:
        return (inset(piece, self._rail, fill) for piece in pieces)

    def _aside(self, fold: Fold, aside: Aside) -> Iterator[Piece]:
        quiet, is_open = self._colours.quiet, self._is_open(fold)
        line = [span("▾ " if is_open else "▸ ", quiet), span(one_line(aside.title), self._colours.secondary)]
        line += [] if is_open or aside.size else [span(f"  {one_line(aside.text, 200)}", quiet)]
        size = one_line(aside.size) or (count_lines(aside.text) if "\n" in aside.text else "")
        row = one_row(line, [span(size, quiet)] if size else [], fold)
        yield row._replace(source=f"{aside.title} {aside.size}" if aside.size else "", row_id=fold.row_id)
        if is_open and fold.kind == "reasoning":
            yield from self._railed(self._markdown(aside.text, fold.row_id, quiet + Style(italic=True)))
        elif is_open and fold.kind == "attached":
            yield from self._railed(self._markdown(aside.text, fold.row_id, typed=True))
        elif is_open:
            yield from self._railed(plain_pieces(aside.text, fold.row_id, quiet))

    def _picture(self, address: str, row_id: int) -> Piece:
        colours, name = self._colours, one_line(picture_name(address), 200)
        name = one_line(address) if name and self._view.terms_in(address) > self._view.terms_in(name) else name
        label = [span(f"{IMAGE_PLACEHOLDER} {name}".rstrip(), colours.primary + Style(underline=True))]
        hint = [span(f"  {_('{key} opens it').format(key=self._view.picture_key)}", colours.quiet)]
        source = f"{IMAGE_PLACEHOLDER} {address if name else ''}"
        return one_row(label + hint, target=PictureLink(address))._replace(source=source, row_id=row_id)

    def body(self, message: Message) -> Iterator[Piece]:
        quiet, row_id, pictures = self._colours.quiet, message.id, pictures_in(message)
        folds = asides(message)
        before = [fold for fold in folds if fold.kind in ("context", "reasoning")]
        yield from (piece for fold in before for piece in self._aside(fold, folds[fold]))
        if message.kind == "notice":
            yield from self._railed(plain_pieces(split_notice(message)[0], row_id, quiet))
        elif message.kind == "summary":
            yield from self._railed(self._markdown(message.text, row_id, quiet))
        else:
            text = _without_placeholders(message.text, len(pictures))
            yield from self._markdown(text, row_id, typed=message.is_typed) if text else ()
        yield from (self._picture(address, row_id) for address in pictures)
        yield from (piece for fold in folds if fold not in before for piece in self._aside(fold, folds[fold]))

    def call(self, fold: Fold, call: Call) -> Iterator[Piece]:
        colours, is_open = self._colours, self._is_open(fold)
        yield call_line(call, fold, colours, self._folder, is_open=is_open, running=self._running)
        for child, goal in call.subagents.items():
            link = [span("  ↳ ", colours.quiet), span(_("Sub-agent"), colours.primary + Style(underline=True))]
            link.append(span(f"  {one_line(goal or child)}", colours.quiet))
            yield one_row(link, target=SubagentLink(child))
        yield from (inset(self._picture(address, call.result_id), [span("    ")]) for address in call.pictures)
        if is_open:
            sections = raw_sections if self._is_open(fold._replace(kind="raw")) else drawn_sections
            for section in sections(call, fold.row_id):
                yield from self._railed(section.pieces(colours), colours.code)
            if self._is_open(fold._replace(kind="matches")):
                yield from self._railed(self._matches(call, fold.row_id), colours.code)

    def _matches(self, call: Call, row_id: int) -> Iterator[Piece]:
        """A search covers every field, and the drawn form leaves some out."""
        for text, owner in ((f"{call.use.name}\n{call.arguments}", row_id), (call.result, call.result_id)):
            for piece in plain_pieces(text, owner, self._colours.quiet):
                yield from [piece] if self._view.terms_in(piece.source) else []
