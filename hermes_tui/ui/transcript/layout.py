"""A transcript laid out for reading, and unfolding whatever hides a hit or a call in it.

A place in it is (item, piece, line), so no height is ever needed in advance.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, get_args

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.origins import Delegations
from hermes_tui.api.results import ConversationKey
from hermes_tui.model.records import UNDONE
from hermes_tui.model.transcript import Entry, RowPart, Transcript, group_entries
from hermes_tui.query.snippets import highlights
from hermes_tui.query.terms import Hit, Term
from hermes_tui.text.figures import day_name, day_of, short_time
from hermes_tui.text.i18n import _
from hermes_tui.ui.spans import painted, span, text_of
from hermes_tui.ui.transcript.calls import CallSection, sections_of, shown_name
from hermes_tui.ui.transcript.composer import Composer, asides, recovery_check, streaming
from hermes_tui.ui.transcript.items import ITEMS_KEPT, Call, Item, Items, SeriesFinder, trim
from hermes_tui.ui.transcript.pieces import (
    BLANK,
    GAP,
    DrawOptions,
    Fold,
    Line,
    Piece,
    Place,
    centred_rule,
    inset,
    paragraph,
    rule,
)

if TYPE_CHECKING:
    from hermes_tui.agent.earlier_turns import Recovery
    from hermes_tui.ui.run_loop import RunState


_PIECES_KEPT = 400
_serial_numbers = count(1)


def _is_open(options: DrawOptions, toggled: set[Fold], fold: Fold) -> bool:
    """Tell whether a fold is open. As a method it would make a cycle through the pieces, and keep layouts in memory."""
    return options.opens(fold) != (fold in toggled)


class TranscriptLayout:
    """Turns a conversation into lines, as they come into view, and knows what is folded.

    A folded series of calls is drawn by its first item. Its other items have no place until it is unfolded.
    """

    def __init__(
        self, archive: Archive, family: Family | None, options: DrawOptions, *, with_undone: bool = False
    ) -> None:
        """With no family it is a conversation that has not begun."""
        self.archive = archive
        self.family = family
        self.with_undone = with_undone
        self.transcript: Transcript = archive.transcript(family.conversation.chain if family else ())
        self.groups = group_entries(self.transcript.with_undone() if with_undone else self.transcript.entries)
        self.toggled: set[Fold] = set()
        """The folds that differ from the options."""
        self.folder = (family and family.conversation.cwd) or ""
        self._options = options
        self._reply: RunState | None = None
        self._recovery: tuple[Recovery, str] | None = None
        self._items = Items(self.transcript, self.groups, Delegations(archive, family) if family else None)
        self._series = SeriesFinder(self._items)
        self._pieces: dict[int, list[Piece]] = {}
        self._lines: dict[object, list[Line]] = {}
        self._last_boundary = next(reversed(self.transcript.boundaries), None)

    @property
    def options(self) -> DrawOptions:
        return self._options

    @options.setter
    def options(self, options: DrawOptions) -> None:
        if options != self._options:
            self._options, self._pieces, self._lines = options, {}, {}

    @property
    def key(self) -> ConversationKey:
        return ConversationKey(self.archive, self.family.conversation.id if self.family else "")

    @property
    def tail_index(self) -> int:
        return len(self.groups)

    @property
    def result_count(self) -> int:
        return sum(map(len, self.groups)) - len(self.groups)

    def shows(self, family: Family, with_undone: bool) -> bool:
        """Whether a new layout would be the same as this one."""
        if self.family is None or self.with_undone != with_undone:
            return False
        return self.family.conversation == family.conversation and self.family.parts == family.parts

    def set_ending(self, reply: "RunState | None", recovery: "Recovery | None", resume_key: str) -> None:
        """Show the reply that is streaming in after the messages, or else how far an unfinished run came."""
        if reply is not self._reply:  # The last calls are waiting for their results only while it goes on.
            self.forget(self.tail_index - 1)
        self._reply, self._recovery = reply, (recovery, resume_key) if recovery else None
        self.forget(self.tail_index)

    def forget(self, index: int) -> None:
        self._pieces.pop(index, None)

    def index_of(self, row_id: int, piece: str | None = None) -> int | None:
        """Find the item that shows a stored row."""
        for at, group in enumerate(self.groups):
            for entry in group:
                if entry.id == row_id and piece in (None, entry.piece):
                    return at
        return None

    def start_of(self, session_id: str) -> Place:
        own = (at for at, group in enumerate(self.groups) if group[0].session_id == session_id)
        return Place(next(own, self.tail_index))

    def entry(self, index: int) -> Entry | None:
        return self.groups[min(index, len(self.groups) - 1)][0] if self.groups else None

    def item(self, index: int) -> Item:
        return self._items.at(index) if 0 <= index < len(self.groups) else Item(None, [])

    def span(self, index: int) -> range:
        """Return the items that are shown as one with this: those of a folded series, or itself."""
        series = self._series.at(index)
        return series.items if series and not self.is_open(series.fold) else range(index, index + 1)

    def neighbour(self, index: int, step: int) -> int:
        """Return the next item that has a place, or the one before."""
        return self.span(index).stop if step > 0 else self.span(self.span(index).start - 1).start

    def is_prompt(self, index: int) -> bool:
        message = self.item(index).message if self.groups[index][0].role == "user" else None
        return bool(message and message.is_prompt)

    def is_open(self, fold: Fold) -> bool:
        return _is_open(self._options, self.toggled, fold)

    def set_open(self, index: int, folds: Sequence[Fold], is_open: bool) -> None:
        if changed := {each for each in folds if self.is_open(each) != is_open}:
            self.toggled ^= changed
            self.forget(index)

    def reset_folds(self) -> None:
        self.toggled.clear()
        self._pieces = {}

    def open_series_at(self, index: int) -> None:
        if series := self._series.at(index):
            self.set_open(series.items.start, [series.fold], True)

    def uncovered(self, place: Place) -> Place:
        """Unfold the series that hides a place which was in view before, if there is one."""
        if self.span(place.item).start != place.item:
            self.open_series_at(place.item)
        return place

    def series_end(self, index: int) -> int:
        """Return the last item of the series that this one is in, folded or not."""
        return series.items[-1] if (series := self._series.at(index)) else index

    def series_line(self, index: int) -> int | None:
        """Find the piece that is an unfolded series' own line, if this is its first item."""
        series = self._series.at(index)
        if not (series and series.items.start == index and self.is_open(series.fold)):
            return None
        return next((number for number, piece in enumerate(self.pieces(index)) if piece.fold == series.fold), None)

    def call_folds(self, index: int) -> dict[Fold, Call]:
        return {Fold(self.groups[index][0].id, "tool", at): call for at, call in enumerate(self.item(index).calls)}

    def call_sections(self, indexes: range) -> list[list[CallSection]]:
        """Return these items' calls, each in the form that it is shown in."""
        calls = (each for index in indexes for each in self.call_folds(index).items())
        return [sections_of(call, fold.row_id, raw=self.is_open(fold._replace(kind="raw"))) for fold, call in calls]

    def folds(self, index: int, *, inside_series: bool) -> list[Fold]:
        """List an item's folds. The first item of a series has some above the series' line, and some inside it."""
        message, series = self.item(index).message, self._series.at(index)
        own, calls = [*asides(message)] if message else [], [*self.call_folds(index)]
        if not (series and series.items.start == index):
            return own + calls
        above = own if message and message.text else []
        return [fold for fold in own if fold not in above] + calls if inside_series else [*above, series.fold]

    def pieces(self, index: int) -> list[Piece]:
        cache = self._pieces
        if (known := cache.get(index)) is None:
            running = self._reply is not None and index == self.tail_index - 1
            composer = Composer(
                self._options, partial(_is_open, self._options, self.toggled), self.folder, running=running
            )
            known = list(self._compose(index, composer) if index < len(self.groups) else self._compose_ending(composer))
            known = [piece if piece.reuse else piece._replace(reuse=next(_serial_numbers)) for piece in known or [GAP]]
            trim(cache, ITEMS_KEPT)
            cache[index] = known
        return known

    def _compose_ending(self, composer: Composer) -> Iterator[Piece]:
        if self._reply:
            ends_in_call = any(call.use.result is None for call in self.item(len(self.groups) - 1).calls)
            yield from streaming(self._reply, self.groups, composer, self._options.colours, ends_in_call=ends_in_call)
        elif self._recovery:
            yield from recovery_check(*self._recovery, self._options.colours)

    def _rules_before(self, index: int) -> Iterator[Piece]:
        entry, colours, day = self.groups[index][0], self._options.colours, self._items.new_day(index)
        if not index and self.family and self.item(0).day != day_of(self.family.conversation.last_active):
            day = self.item(0).day
        if day:
            yield centred_rule(day_name(day), colours.quiet + colours.strong, colours.faint)
        if entry.key in self.transcript.boundaries:
            moment = self.transcript.boundaries[entry.key]
            text = _("Compressed {when}").format(when="" if moment is None else short_time(moment)).strip()
            latest = f" · {_('the model sees what follows')}" if entry.key == self._last_boundary else ""
            yield rule(text + latest, colours.warning)

    def _remark(self, index: int) -> str:
        """Say that a message is undone or out of the context. The margin marks every line, so once a turn will do."""
        entry = self.groups[index][0]
        if entry.state == UNDONE:
            return _("undone")
        is_said = index and entry.role != "user" and not self.groups[index - 1][0].in_context
        return "" if entry.in_context or is_said else _("no longer seen by the model")

    def _compose(self, index: int, composer: Composer) -> Iterator[Piece]:
        (message, calls), series = self.item(index), self._series.at(index)
        # The reasoning of a step that says nothing belongs to its series.
        silent_step = message if series and message and not message.text else None
        if self._items.continues_reply(index) and message:
            yield from [GAP] if message.text else []
            yield from () if silent_step else composer.body(message)
        else:
            yield from [GAP] if index else []
            yield from (piece for line in self._rules_before(index) for piece in (line, GAP))
            remark = self._remark(index)
            yield from [composer.heading(message, remark)] if silent_step else composer.message(message, remark)
        if message is None and not calls:
            yield paragraph(_("This message could not be read."), self._options.colours.error)
        if series and series.items.start == index:
            yield series.line(self.is_open(series.fold), self._options.colours)
            if not self.is_open(series.fold):
                return
        inner = [*composer.body(silent_step)] if silent_step else []
        inner += (piece for fold, call in self.call_folds(index).items() for piece in composer.call(fold, call))
        yield from (inset(piece, [span("  ")]) for piece in inner) if series else inner

    def lines(self, index: int, number: int) -> list[Line]:
        cache, options, pieces = self._lines, self._options, self.pieces(index)
        piece = pieces[min(number, len(pieces) - 1)]
        if (known := cache.get(piece.reuse)) is None:
            known = piece.draw(options.cells) or [BLANK]
            known = _with_matches(known, options) if options.terms and piece.source else known
            trim(cache, _PIECES_KEPT)
            cache[piece.reuse] = known
        return known

    def clamped(self, place: Place) -> Place:
        item = self.span(max(0, min(place.item, self.tail_index))).start
        place = place if item == place.item or place.item > self.tail_index else Place(item)
        piece = max(0, min(place.piece, len(self.pieces(item)) - 1))
        return Place(item, piece, max(0, min(place.line, len(self.lines(item, piece)) - 1)))

    def end(self) -> Place:
        return self.clamped(Place(self.tail_index, 2**31, 2**31))

    def walk(self, start: Place, step: int = 1) -> Iterator[tuple[Place, Line]]:
        """Yield the lines from `start` on, forwards or backwards."""
        item, piece, line = self.clamped(start)
        while True:
            lines = self.lines(item, piece)
            for at in range(line, len(lines)) if step > 0 else range(min(line, len(lines) - 1), -1, -1):
                yield Place(item, piece, at), lines[at]
            piece, line = piece + step, 0 if step > 0 else 2**31
            if not 0 <= piece < len(self.pieces(item)):
                item = self.neighbour(item, step)
                if not 0 <= item <= self.tail_index:
                    return
                piece = 0 if step > 0 else len(self.pieces(item)) - 1

    def moved(self, start: Place, lines: int) -> Place:
        return list(islice(self.walk(start, 1 if lines >= 0 else -1), abs(lines) + 1))[-1][0]


def _with_matches(lines: list[Line], options: DrawOptions) -> list[Line]:
    """Mark the search terms. They are found in the text before wrapping, so that one may span lines."""
    texts = [text_of(line.spans) for line in lines]
    found = highlights("".join(text + line.joiner for text, line in zip(texts, lines, strict=True)), options.terms)
    result, offset = [], 0
    for text, line in zip(texts, lines, strict=True):
        here = [
            (max(0, start - offset), end - offset)
            for start, end in found
            if start < offset + len(text) and end > offset
        ]
        result.append(
            line._replace(spans=painted(line.spans, here, options.colours.match), has_hit=True) if here else line
        )
        offset += len(text) + len(line.joiner)
    return result


def reveal_message(layout: TranscriptLayout, row_id: int) -> Place | None:
    """Find a message's place. For one that made calls, or for a result, unfold the call and give its place."""
    if (index := layout.index_of(row_id)) is None:
        return None
    calls = layout.call_folds(index)
    wanted = [fold for fold, call in calls.items() if row_id in (fold.row_id, call.result_id)]
    layout.open_series_at(index)
    layout.set_open(index, wanted, True)
    numbers = (number for number, piece in enumerate(layout.pieces(index)) if piece.fold in wanted)
    return Place(index, next(numbers, 0))


def _first_mark(layout: TranscriptLayout, index: int, numbers: range, row_id: int, terms: set[Term]) -> Place | None:
    """Find the first marked line among these pieces, in the hit's own row if it can be."""
    pieces = layout.pieces(index)
    for number in sorted(numbers, key=lambda number: pieces[number].row_id != row_id):
        if pieces[number].source and terms & layout.options.terms_in(pieces[number].source):
            marked = (at for at, line in enumerate(layout.lines(index, number)) if line.has_hit)
            if (line := next(marked, None)) is not None:
                return Place(index, number, line)
    return None


def _pieces_of(layout: TranscriptLayout, index: int, fold: Fold) -> range:
    pieces = layout.pieces(index)
    start = next(number for number, piece in enumerate(pieces) if piece.fold == fold)
    return range(start, next((at for at in range(start + 1, len(pieces)) if pieces[at].fold), len(pieces)))


def _reveal_in_call(layout: TranscriptLayout, index: int, fold: Fold, row_id: int, terms: set[Term]) -> Place | None:
    layout.set_open(index, [fold], True)
    layout.set_open(index, [fold._replace(kind="raw"), fold._replace(kind="matches")], False)
    places = [_first_mark(layout, index, _pieces_of(layout, index, fold), row_id, {term}) for term in terms]
    if not all(places):
        layout.set_open(index, [fold._replace(kind="matches")], True)
    return min(filter(None, places), default=None) or _first_mark(
        layout, index, _pieces_of(layout, index, fold), row_id, terms
    )


def _unmarked(layout: TranscriptLayout, index: int, row_id: int) -> Place | None:
    """Find the place of a hit that marks no line. A row can give two items, and only the first has calls."""
    return reveal_message(layout, row_id) if layout.index_of(row_id) == index else Place(index)


def reveal_hit(layout: TranscriptLayout, hit: Hit) -> Place | None:
    """Unfold whatever hides a search hit, and return its line."""
    row_id, options = hit.message_id, layout.options
    if (index := layout.index_of(row_id, get_args(RowPart)[hit.piece])) is None:
        return None
    message = layout.item(index).message
    own = message if message and message.id == row_id else None
    in_calls = {}
    for fold, call in layout.call_folds(index).items():
        name = "" if shown_name(call) == call.use.name else call.use.name
        texts = [name, *([call.arguments] if own else []), *([call.result] if call.result_id == row_id else [])]
        in_calls[fold] = {term for text in texts for term in options.terms_in(text)}
    hidden = [fold for fold, aside in (asides(own) if own else {}).items() if options.terms_in(aside.text)]
    is_above_series = own and own.text and (hidden or options.terms_in(own.text))
    if any(in_calls.values()) or not is_above_series:
        layout.open_series_at(index)
    layout.set_open(index, hidden, True)
    places = [_reveal_in_call(layout, index, fold, row_id, terms) for fold, terms in in_calls.items() if terms]
    everywhere = range(len(layout.pieces(index)))
    in_call = None if own else next(filter(None, places), None)
    return (
        in_call
        or _first_mark(layout, index, everywhere, row_id, set(options.terms))
        or _unmarked(layout, index, row_id)
    )
