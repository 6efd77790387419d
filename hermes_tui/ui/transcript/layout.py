"""A transcript laid out for reading. A place in it is (item, piece, line), so no height is ever needed in advance."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import NamedTuple, TypeVar, get_args

from hermes_tui.archive.archive import Archive, Family
from hermes_tui.archive.delegation import Delegations
from hermes_tui.archive.results import ConversationKey
from hermes_tui.history.records import UNDONE, Message
from hermes_tui.history.transcript import Entry, RowPart, Transcript
from hermes_tui.history.turns import group_entries, split_group
from hermes_tui.query.matches import Hit
from hermes_tui.query.snippets import highlights
from hermes_tui.query.terms import Term
from hermes_tui.text.figures import local_time
from hermes_tui.text.fold import fold
from hermes_tui.text.i18n import _
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import painted, text_of
from hermes_tui.ui.transcript.endings import Ending, RecoveryOffer, recovery_check, streaming
from hermes_tui.ui.transcript.markdown import BLANK, Line
from hermes_tui.ui.transcript.pieces import GAP, Composer, DecodedToolUse, Fold, Piece, paragraph, rule, split_notice

_ITEMS_KEPT = 200
_PIECES_KEPT = 400
_READ_AHEAD = 8
_serial_numbers = count(1)
K = TypeVar("K")
V = TypeVar("V")


class Place(NamedTuple):
    item: int = 0
    piece: int = 0
    line: int = 0


class DecodedGroup(NamedTuple):
    message: Message | None
    tools: list[DecodedToolUse]

    @property
    def is_finished_reply(self) -> bool:
        return bool(self.message and self.message.role == "assistant" and not self.tools and not self.message.label)


class DrawOptions(NamedTuple):
    """What the reader's switches are set to."""

    colours: Colours
    cells: int = 80
    tools: bool = False
    reasoning: bool = False
    terms: tuple[Term, ...] = ()


def _trim(cache: dict[K, V], size: int) -> None:
    for key in list(cache)[: size // 2] if len(cache) > size else ():
        cache.pop(key, None)


def _is_open(view: DrawOptions, toggled: set[Fold], fold: Fold) -> bool:
    """Not a method: pieces keep it, and a cycle through them would keep every closed layout in memory."""
    by_default = view.tools if fold[1] == "tool" else fold[1] == "reasoning" and view.reasoning
    return by_default != (fold in toggled)


class TranscriptLayout:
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
        self._view = view
        self._ending: Ending = None
        self._delegations = Delegations(archive, family) if family else None
        self._items: dict[int, DecodedGroup] = {}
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

    def item(self, index: int) -> DecodedGroup:
        if (known := self._items.get(index)) is not None:
            return known
        _trim(self._items, _ITEMS_KEPT)
        start = index - index % _READ_AHEAD
        groups = dict(enumerate(self.groups[start : start + _READ_AHEAD], start))
        messages = dict(self.transcript.messages([entry for group in groups.values() for entry in group]))
        items = {
            at: self._decoded([messages[entry] for entry in group if entry in messages]) for at, group in groups.items()
        }
        self._items.update(items)
        return items.get(index) or DecodedGroup(None, [])

    def _decoded(self, messages: list[Message]) -> DecodedGroup:
        message, uses = split_group(messages)
        spawned = self._delegations.spawned_by if self._delegations and self._delegations.subagents else None
        called_at = message.timestamp if message else None
        return DecodedGroup(
            message,
            [DecodedToolUse.of(use, spawned(use.call, called_at) if spawned and use.call else ()) for use in uses],
        )

    def is_prompt(self, index: int) -> bool:
        message = self.item(index).message if self.groups[index][0].role == "user" else None
        return bool(message and message.is_prompt)

    def is_open(self, fold: Fold) -> bool:
        return _is_open(self._view, self.toggled, fold)

    def set_open(self, index: int, folds: Sequence[Fold], is_open: bool) -> None:
        self.toggled ^= {each for each in folds if self.is_open(each) != is_open}
        self.forget(index)

    def folds(self, index: int) -> dict[Fold, tuple[str, ...]]:
        """An item's folds, and the texts that each hides."""
        if index >= len(self.groups):
            return {}
        (message, tools), row_id = self.item(index), self.groups[index][0].id
        asides = {}
        if message:
            asides = {"context": message.context, "reasoning": message.reasoning, "details": split_notice(message)[1]}
        folds: dict[Fold, tuple[str, ...]] = {(row_id, kind, 0): (text,) for kind, text in asides.items() if text}
        return folds | {(row_id, "tool", at): (opened.arguments, opened.result) for at, opened in enumerate(tools)}

    def pieces(self, index: int) -> list[Piece]:
        cache = self._pieces
        if (known := cache.get(index)) is None:
            running = (
                self._ending is not None
                and not isinstance(self._ending, RecoveryOffer)
                and index == self.tail_index - 1
            )
            composer = Composer(self._view.colours, partial(_is_open, self._view, self.toggled), running=running)
            known = list(self._compose(index, composer) if index < len(self.groups) else self._compose_ending(composer))
            known = [piece if piece.reuse else piece._replace(reuse=next(_serial_numbers)) for piece in known or [GAP]]
            _trim(cache, _ITEMS_KEPT)
            cache[index] = known
        return known

    def _compose_ending(self, composer: Composer) -> Iterator[Piece]:
        if isinstance(self._ending, RecoveryOffer):
            yield from recovery_check(self._ending, self._view.colours)
        elif self._ending:
            yield from streaming(self._ending, self.groups, composer, self._view.colours)

    def _continues_reply(self, index: int) -> bool:
        """The steps of one reply read as one message."""
        entry, before = self.groups[index][0], self.groups[index - 1] if index else []
        if len(before) < 2 or entry.role != "assistant" or entry.piece != "whole":
            return False
        return before[0].state == entry.state and before[0].in_context == entry.in_context

    def _compose(self, index: int, composer: Composer) -> Iterator[Piece]:
        entry, colours = self.groups[index][0], self._view.colours
        message, tools = self.item(index)
        if entry.key in self.transcript.boundaries:
            text = _("Compressed {when}").format(when=local_time(self.transcript.boundaries[entry.key]))
            latest = f" · {_('the model sees what follows')}" if entry.key == self._last_boundary else ""
            yield from (GAP, rule(text + latest, colours.warning))
        elif message and not message.label and self._continues_reply(index):
            yield from [GAP] if message.text else []
            yield from self._content(entry, composer, message, tools)
            return
        yield from [GAP] if index else []
        remark = _("undone") if entry.state == UNDONE else "" if entry.in_context else _("no longer seen by the model")
        yield composer.heading(message, remark)
        if message is None and not tools:
            yield paragraph(_("This message could not be read."), colours.error)
        yield from self._content(entry, composer, message, tools)

    @staticmethod
    def _content(
        entry: Entry, composer: Composer, message: Message | None, tools: Sequence[DecodedToolUse]
    ) -> Iterator[Piece]:
        yield from composer.body(message) if message else ()
        for at, opened in enumerate(tools):
            yield from composer.tool((entry.id, "tool", at), opened)

    def lines(self, index: int, number: int) -> list[Line]:
        cache, view, pieces = self._lines, self._view, self.pieces(index)
        piece = pieces[min(number, len(pieces) - 1)]
        if (known := cache.get(piece.reuse)) is None:
            known = piece.draw(view.cells) or [BLANK]
            known = _with_matches(known, view) if view.terms and piece.source else known
            _trim(cache, _PIECES_KEPT)
            cache[piece.reuse] = known
        return known

    def clamped(self, place: Place) -> Place:
        item = max(0, min(place.item, self.tail_index))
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
                item += step
                if not 0 <= item <= self.tail_index:
                    return
                piece = 0 if step > 0 else len(self.pieces(item)) - 1

    def moved(self, start: Place, lines: int) -> Place:
        return list(islice(self.walk(start, 1 if lines >= 0 else -1), abs(lines) + 1))[-1][0]

    def reveal_hit(self, hit: Hit) -> Place | None:
        """Unfold what hides the match, and say where it is."""
        row_id = hit.message_id
        if (index := self.index_of(row_id, get_args(RowPart)[hit.piece])) is None:
            return None

        def matches(text: str) -> bool:
            folded = fold(text)
            return any(term.occurs_in(folded) for term in self._view.terms)

        self.set_open(index, [each for each, texts in self.folds(index).items() if any(map(matches, texts))], True)
        candidates = sorted(enumerate(self.pieces(index)), key=lambda each: each[1].row_id != row_id)
        for number, piece in candidates:
            if piece.source and matches(piece.source):
                with_hits = (at for at, line in enumerate(self.lines(index, number)) if line.has_hit)
                return Place(index, number, next(with_hits, 0))
        return Place(index)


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
