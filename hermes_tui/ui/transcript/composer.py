"""Drawing a message as pieces: its heading, its text, what is folded around it, and its tool calls."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rich.style import Style

from hermes_tui.model.content import blocks_in
from hermes_tui.model.labels import speaker
from hermes_tui.model.payload import gist
from hermes_tui.model.pictures import picture_name, pictures_in
from hermes_tui.model.records import Message, ToolCall
from hermes_tui.model.transcript import Entry
from hermes_tui.model.wrappers import IMAGE_PLACEHOLDER
from hermes_tui.text.figures import local_time, short_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.spans import Colours, clipped, restyled, span, width_of
from hermes_tui.ui.transcript.calls import call_line, count_lines, sections_of
from hermes_tui.ui.transcript.items import Call
from hermes_tui.ui.transcript.markdown import Chunk, chunk_lines, markdown_chunks, typed_chunks
from hermes_tui.ui.transcript.pieces import (
    GAP,
    DrawOptions,
    Fold,
    Line,
    PictureLink,
    Piece,
    SubagentLink,
    inset,
    one_row,
    paragraph,
    plain_lines,
    plain_pieces,
    rule,
)

if TYPE_CHECKING:
    from hermes_tui.agent.earlier_turns import Recovery
    from hermes_tui.ui.run_loop import RunState


_NOTICE_LINES = 4


def split_notice(message: Message) -> tuple[str, str]:
    """Split a long notice into its first line and the rest, which is folded."""
    headline, _newline, details = message.text.partition("\n")
    is_long = message.kind == "notice" and details.count("\n") >= _NOTICE_LINES
    return (headline, details.strip()) if is_long else (message.text, "")


class Aside(NamedTuple):
    """Text that is folded beside a message: context, reasoning or an attachment."""

    title: str
    text: str
    size: str = ""


def asides(message: Message) -> dict[Fold, Aside]:
    """Return a message's own folds, and what each hides."""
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
        self, options: DrawOptions, is_open: Callable[[Fold], bool], folder: str = "", *, running: bool = False
    ) -> None:
        self._options = options
        self._colours = options.colours
        self._is_open = is_open
        self._folder = folder
        self._running = running
        self._rail = [span("│ ", options.colours.faint)]

    def message(self, message: Message | None, remark: str = "") -> Iterator[Piece]:
        """Draw a message with its heading. Typed text lies on a band of colour, or failing that beside a bar."""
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
        name = one_line(address) if name and self._options.terms_in(address) > self._options.terms_in(name) else name
        label = [span(f"{IMAGE_PLACEHOLDER} {name}".rstrip(), colours.primary + Style(underline=True))]
        hint = [span(f"  {_('{key} opens it').format(key=self._options.picture_key)}", colours.quiet)]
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
            for section in sections_of(call, fold.row_id, raw=self._is_open(fold._replace(kind="raw"))):
                yield from self._railed(section.pieces(colours), colours.code)
            if self._is_open(fold._replace(kind="matches")):
                yield from self._railed(self._matches(call, fold.row_id), colours.code)

    def _matches(self, call: Call, row_id: int) -> Iterator[Piece]:
        """Draw the stored text that holds a search term, since the drawn form leaves some fields out."""
        for text, owner in ((f"{call.use.name}\n{call.arguments}", row_id), (call.result, call.result_id)):
            for piece in plain_pieces(text, owner, self._colours.quiet):
                yield from [piece] if self._options.terms_in(piece.source) else []


_THOUGHT_SHOWN = 400
_CALLS_SHOWN = 8


def streaming(
    run: "RunState", groups: Sequence[Sequence[Entry]], composer: Composer, colours: Colours, *, ends_in_call: bool
) -> Iterator[Piece]:
    """Draw what a run has not stored yet. With `ends_in_call`, its current call has a line above already."""
    has_prompt = any(group[0].role == "user" and group[0].id > (run.highest_id or 0) for group in groups[-200:])
    if run.request.text and not has_prompt:
        prompt = Message(0, "user", "message", run.request.text, None)
        yield from (GAP, *composer.message(prompt))
    reply = Message(0, "assistant", "message", "\n\n".join(filter(None, (run.stored_text, run.text))), None)
    continues = has_prompt and groups[-1][0].role == "assistant"
    yield from [GAP] if continues else [GAP, composer.heading(reply)]
    if run.reasoning and not run.text:
        yield paragraph(one_line(run.reasoning[-_THOUGHT_SHOWN:]), colours.quiet)
    yield from composer.body(reply)
    if run.waiting:
        yield one_row([span(f"… {run.waiting.text}", colours.accent)])
        yield from (one_row([span(f"  {one_line(goal)}", colours.quiet)]) for goal in run.waiting.goals)
    is_shown_above = run.status_is_call and ends_in_call and groups[-1][0].id > (run.highest_id or 0)
    if (run.status or not run.waiting) and not is_shown_above:
        idle = _("waiting for your answer") if run.question else "" if reply.text or run.reasoning else _("waiting")
        yield one_row([span(one_line(f"… {run.status or idle}"), colours.accent)])


def call_name(call: ToolCall) -> str:
    return one_line(f"{call.name} {gist(call.arguments)}", 100)


def recovery_check(recovery: "Recovery", key: str, colours: Colours) -> Iterator[Piece]:
    """Say how far an unfinished run came, and that `key` resumes it."""
    last = recovery.last_confirmed
    yield from (GAP, rule(_("This run did not finish"), colours.warning))
    yield from [paragraph(recovery.reason, colours.warning)] if recovery.reason else []
    yield paragraph(_("Session: {id}").format(id=recovery.session), colours.quiet)
    confirmed = _("Last saved message: {who}, {when}").format(who=speaker(last), when=local_time(last.timestamp))
    yield paragraph(confirmed, colours.quiet)
    for title, calls, style in (
        (_("Done"), [use.call for use in recovery.done if use.call], colours.good),
        (_("Started, but has no result"), recovery.open_calls, colours.warning),
        (_("Cancelled or skipped"), recovery.given_up, colours.quiet),
        (_("Will be fetched again"), recovery.to_fetch_again, colours.quiet),
    ):
        names = ["…"] * (len(calls) > _CALLS_SHOWN) + [call_name(call) for call in calls[-_CALLS_SHOWN:]]
        yield from (one_row([span(f"{title}: ", style), span(name)]) for name in names)
    yield paragraph(
        _("{key} resumes from here, and asks before it runs anything again.").format(key=key), colours.primary
    )
