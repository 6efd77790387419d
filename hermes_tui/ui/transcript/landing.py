"""Unfolding what hides a hit or a call, and finding its place."""

from typing import get_args

from hermes_tui.model.transcript import RowPart
from hermes_tui.query.matches import Hit
from hermes_tui.query.terms import Term
from hermes_tui.ui.transcript.composer import asides
from hermes_tui.ui.transcript.layout import TranscriptLayout
from hermes_tui.ui.transcript.places import Fold, Place
from hermes_tui.ui.transcript.results import shown_name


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
