"""Reading what it takes to place one chain's calls."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from hermes_tui.model.call_log import LoggedCall
from hermes_tui.model.call_records import records_of
from hermes_tui.model.calls import CallEvidence, PlacedCall, Rates, placed_calls
from hermes_tui.model.records import Session
from hermes_tui.model.replies import BYTES_PER_TOKEN, Measure, StoredReply, replies_in
from hermes_tui.model.runs import RunRecord
from hermes_tui.model.transcript import Transcript
from hermes_tui.readers.hermes.union import Union

RatesOf = Callable[[str, str], Rates]
"""By provider and model."""


class PlacedChain(NamedTuple):
    transcript: Transcript
    measures: Mapping[int, Measure]
    calls: list[PlacedCall]


def listed_rates(provider: str, model: str) -> Rates:
    """They only divide a cost that Hermes has stored, so typical ones will do for a model that is not listed."""
    from hermes_tui.config.prices import price_of

    kinds = ([1000 * (kind == other) for other in Rates._fields] for kind in Rates._fields)
    prices = [price_of(tokens, model, provider, "", {}) or 0 for tokens in kinds]
    return Rates(*(price / prices[0] for price in prices)) if prices[0] and prices[1] else Rates()


def place_chain(
    store: Union, parts: Sequence[Session], logged: Sequence[LoggedCall], runs: Sequence[RunRecord], rates: RatesOf
) -> PlacedChain:
    transcript = store.messages.transcript([part.id for part in parts])
    ids = {part.id: store.messages.ids(part.id) for part in parts}
    measures = store.messages.measures([row_id for rows in ids.values() for row_id in rows])
    replies = replies_in(parts, transcript, ids, measures)
    records = records_of(parts, replies, logged, runs)
    own: dict[str, list[StoredReply]] = {part.id: [] for part in parts}
    for reply in replies:
        own[reply.session].append(reply)
    calls: list[PlacedCall] = []
    for part in parts:
        prompt = store.sessions.system_prompt(part.id)
        evidence = CallEvidence(own[part.id], records[part.id], len(prompt or "") // BYTES_PER_TOKEN)
        calls += placed_calls(part, evidence, partial(rates, part.provider or ""))
    return PlacedChain(transcript, measures, calls)
