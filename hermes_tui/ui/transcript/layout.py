"""A transcript laid out for reading. A place in it is (item, piece, line), so no height is ever needed in advance."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, islice

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.delegation import Delegations
from hermes_tui.api.results import ConversationKey
from hermes_tui.model.records import UNDONE
from hermes_tui.model.transcript import Entry, Transcript
from hermes_tui.model.turns import group_entries
from hermes_tui.query.snippets import highlights
from hermes_tui.text.i18n import _
from hermes_tui.text.periods import day_name, day_of, short_time
from hermes_tui.ui.spans import painted, span, text_of
from hermes_tui.ui.transcript.composer import Composer, asides
from hermes_tui.ui.transcript.endings import Ending, RecoveryOffer, recovery_check, streaming
from hermes_tui.ui.transcript.items import ITEMS_KEPT, Call, Item, Items, trim
from hermes_tui.ui.transcript.markdown import BLANK, Line
from hermes_tui.ui.transcript.pieces import GAP, Piece, centred_rule, inset, paragraph, rule
from hermes_tui.ui.transcript.places import DrawOptions, Fold, Place
from hermes_tui.ui.transcript.runs import Runs

_PIECES_KEPT = 400
_serial_numbers = count(1)


def _is_open(view: DrawOptions, toggled: set[Fold], fold: Fold) -> bool:
    """Not a method: pieces keep it, and a cycle through them would keep every closed layout in memory."""
    return view.opens(fold) != (fold in toggled)


class TranscriptLayout:
    """A folded run of calls is drawn by its first item. Its other items have no place until it is unfolded."""

    def __init__(
        self, archive: Archive, family: Family | None, view: DrawOptions, *, with_undone: bool = False
    ) -> None:
        """With no family it is a conversation that has not begun."""
        self.archive = archive
        self.family = family
        self.with_undone = with_undone
        self.transcript: Transcript = archive.transcript(family.conversation.chain if family else ())
        self.groups = group_entries(self.transcript.with_undone() if with_undone else self.transcript.entries)
        self.toggled: set[Fold] = set()
        """The folds that differ from the view's setting."""
        self.folder = (family and family.conversation.cwd) or ""
        self._view = view
        self._ending: Ending = None
        self._items = Items(self.transcript, self.groups, Delegations(archive, family) if family else None)
        self._runs = Runs(self._items)
        self._pieces: dict[int, list[Piece]] = {}
        self._lines: dict[object, list[Line]] = {}
        self._last_boundary = next(reversed(self.transcript.boundaries), None)

    @property
    def view(self) -> DrawOptions:
        return self._view

    @view.setter
    def view(self, view: DrawOptions) -> None:
        if view != self._view:
            self._view, self._pieces, self._lines = view, {}, {}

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

    def set_ending(self, ending: Ending) -> None:
        """While a run goes on, its last calls have not lost their results: they are waiting for them."""
        if ending is not self._ending:
            self.forget(self.tail_index - 1)
        self._ending = ending
        self.forget(self.tail_index)

    def forget(self, index: int) -> None:
        self._pieces.pop(index, None)

    def index_of(self, row_id: int, piece: str | None = None) -> int | None:
        found = (
            at
            for at, group in enumerate(self.groups)
            for entry in group
            if entry.id == row_id and piece in (None, entry.piece)
        )
        return next(found, None)

    def start_of(self, session_id: str) -> Place:
        own = (at for at, group in enumerate(self.groups) if group[0].session_id == session_id)
        return Place(next(own, self.tail_index))

    def entry(self, index: int) -> Entry | None:
        return self.groups[min(index, len(self.groups) - 1)][0] if self.groups else None

    def item(self, index: int) -> Item:
        return self._items.at(index)

    def span(self, index: int) -> range:
        """The items that are shown as one with this: those of a folded run, or itself."""
        run = self._runs.at(index)
        return run.items if run and not self.is_open(run.fold) else range(index, index + 1)

    def neighbour(self, index: int, step: int) -> int:
        """The next item that has a place, or the one before."""
        return self.span(index).stop if step > 0 else self.span(self.span(index).start - 1).start

    def is_prompt(self, index: int) -> bool:
        message = self.item(index).message if self.groups[index][0].role == "user" else None
        return bool(message and message.is_prompt)

    def is_open(self, fold: Fold) -> bool:
        return _is_open(self._view, self.toggled, fold)

    def set_open(self, index: int, folds: Sequence[Fold], is_open: bool) -> None:
        if changed := {each for each in folds if self.is_open(each) != is_open}:
            self.toggled ^= changed
            self.forget(index)

    def reset_folds(self) -> None:
        self.toggled.clear()
        self._pieces = {}

    def open_run_at(self, index: int) -> None:
        if run := self._runs.at(index):
            self.set_open(run.items.start, [run.fold], True)

    def uncovered(self, place: Place) -> Place:
        """For a place that was in view before: if a run hides it now, that is unfolded."""
        if self.span(place.item).start != place.item:
            self.open_run_at(place.item)
        return place

    def run_end(self, index: int) -> int:
        """The last item of the run that this one is in, folded or not."""
        return run.items[-1] if (run := self._runs.at(index)) else index

    def run_line(self, index: int) -> int | None:
        """In the first item of an unfolded run, the piece that is the run's line. Its first calls come after it."""
        run = self._runs.at(index)
        if not (run and run.items.start == index and self.is_open(run.fold)):
            return None
        return next((number for number, piece in enumerate(self.pieces(index)) if piece.fold == run.fold), None)

    def call_folds(self, index: int) -> dict[Fold, Call]:
        calls = self.item(index).calls if index < len(self.groups) else []
        return {Fold(self.groups[index][0].id, "tool", at): call for at, call in enumerate(calls)}

    def folds(self, index: int, *, inside_run: bool) -> list[Fold]:
        """Those of one item. The first item of a run has some down to the run's line, and some inside the run."""
        message, run = self.item(index).message if index < len(self.groups) else None, self._runs.at(index)
        own, calls = [*asides(message)] if message else [], [*self.call_folds(index)]
        if not (run and run.items.start == index):
            return own + calls
        above = own if message and message.text else []
        return [fold for fold in own if fold not in above] + calls if inside_run else [*above, run.fold]

    def pieces(self, index: int) -> list[Piece]:
        cache = self._pieces
        if (known := cache.get(index)) is None:
            running = (
                self._ending is not None
                and not isinstance(self._ending, RecoveryOffer)
                and index == self.tail_index - 1
            )
            composer = Composer(self._view, partial(_is_open, self._view, self.toggled), self.folder, running=running)
            known = list(self._compose(index, composer) if index < len(self.groups) else self._compose_ending(composer))
            known = [piece if piece.reuse else piece._replace(reuse=next(_serial_numbers)) for piece in known or [GAP]]
            trim(cache, ITEMS_KEPT)
            cache[index] = known
        return known

    def _compose_ending(self, composer: Composer) -> Iterator[Piece]:
        if isinstance(self._ending, RecoveryOffer):
            yield from recovery_check(self._ending, self._view.colours)
        elif self._ending:
            calls = self.item(len(self.groups) - 1).calls if self.groups else []
            ends_in_call = any(call.use.result is None for call in calls)
            yield from streaming(self._ending, self.groups, composer, self._view.colours, ends_in_call=ends_in_call)

    def _rules_before(self, index: int) -> Iterator[Piece]:
        entry, colours, day = self.groups[index][0], self._view.colours, self._items.new_day(index)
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
        """The margin marks every line that the model no longer sees, so the words come once in a turn."""
        entry = self.groups[index][0]
        if entry.state == UNDONE:
            return _("undone")
        is_said = index and entry.role != "user" and not self.groups[index - 1][0].in_context
        return "" if entry.in_context or is_said else _("no longer seen by the model")

    def _compose(self, index: int, composer: Composer) -> Iterator[Piece]:
        (message, calls), run = self.item(index), self._runs.at(index)
        # The reasoning of a step that says nothing belongs to its run.
        silent_step = message if run and message and not message.text else None
        if self._items.continues_reply(index) and message:
            yield from [GAP] if message.text else []
            yield from () if silent_step else composer.body(message)
        else:
            yield from [GAP] if index else []
            yield from (piece for line in self._rules_before(index) for piece in (line, GAP))
            remark = self._remark(index)
            yield from [composer.heading(message, remark)] if silent_step else composer.message(message, remark)
        if message is None and not calls:
            yield paragraph(_("This message could not be read."), self._view.colours.error)
        if run and run.items.start == index:
            yield run.line(self.is_open(run.fold), self._view.colours)
            if not self.is_open(run.fold):
                return
        inner = [*composer.body(silent_step)] if silent_step else []
        inner += (piece for fold, call in self.call_folds(index).items() for piece in composer.call(fold, call))
        yield from (inset(piece, [span("  ")]) for piece in inner) if run else inner

    def lines(self, index: int, number: int) -> list[Line]:
        cache, view, pieces = self._lines, self._view, self.pieces(index)
        piece = pieces[min(number, len(pieces) - 1)]
        if (known := cache.get(piece.reuse)) is None:
            known = piece.draw(view.cells) or [BLANK]
            known = _with_matches(known, view) if view.terms and piece.source else known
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
        """Lines from `start` on, forwards or backwards."""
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


def _with_matches(lines: list[Line], view: DrawOptions) -> list[Line]:
    """Matches are found in the text as it was before wrapping, so that one may span lines."""
    texts = [text_of(line.spans) for line in lines]
    found = highlights("".join(text + line.joiner for text, line in zip(texts, lines, strict=True)), view.terms)
    result, offset = [], 0
    for text, line in zip(texts, lines, strict=True):
        here = [
            (max(0, start - offset), end - offset)
            for start, end in found
            if start < offset + len(text) and end > offset
        ]
        result.append(
            line._replace(spans=painted(line.spans, here, view.colours.match), has_hit=True) if here else line
        )
        offset += len(text) + len(line.joiner)
    return result
