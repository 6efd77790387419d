"""A session's usage, put on the time of each model call. The calls add up to the session exactly."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from hermes_tui.model.call_records import CallRecord, unrecorded
from hermes_tui.model.records import Session
from hermes_tui.model.replies import StoredReply
from hermes_tui.model.usage import Caveats, Usage, all_caveats, split_by_model, total

Key = TypeVar("Key", bound=Hashable)
_PICO = 10**12
# The tools' descriptions go with every call, and are not stored. Hermes' usual set comes to about this.
_MOST_TOOL_TOKENS = 12_000
_CACHE_LASTS_SECONDS = 300
_TITLE_TASK, _COMPRESSION_TASK = "title_generation", "compression"


class Rates(NamedTuple):
    """What the kinds of token cost, relative to each other. The defaults are typical of large providers."""

    input: float = 1
    output: float = 5
    cache_read: float = 0.1
    cache_write: float = 1.25


class PlacedCall(NamedTuple):
    session: str
    model: str
    task: str
    at: float | None
    usage: Usage
    caveats: Caveats
    reply: StoredReply | None = None
    is_recorded: bool = False


class CallEvidence(NamedTuple):
    """What is known of one session's calls."""

    replies: Sequence[StoredReply]
    records: Sequence[CallRecord]
    prompt_tokens: int = 0
    """The size of its system prompt."""


def shared(amount: int, weights: Sequence[int]) -> list[int]:
    """Split `amount` into whole numbers by weight. None exceeds its weight unless `amount` exceeds them all."""
    weights = weights if any(weights) else [1] * len(weights)
    whole = sum(weights)
    return [high - low for low, high in pairwise(amount * upto // whole for upto in accumulate(weights, initial=0))]


def _completed(amount: int, known: Sequence[int | None], weights: Sequence[int], *, capped: bool = False) -> list[int]:
    """Keep the known figures and share the rest of `amount` among the others, if that can make the sum."""
    left = amount - sum(filter(None, known))
    open_weights = [weight if value is None else 0 for value, weight in zip(known, weights, strict=True)]
    if left == 0 or (left > 0 and sum(open_weights) >= (left if capped else 1)):
        return [(value or 0) + more for value, more in zip(known, shared(left, open_weights), strict=True)]
    return shared(amount, weights if capped or None in known or not any(known) else [value or 0 for value in known])


def _estimated(rest: tuple[int, int, int], replies: Sequence[StoredReply], preamble: int) -> Iterator[CallRecord]:
    """Make up a record for each reply: its prompt by the size of the context, and its output by its length."""
    uncached, cache_read, output = rest
    beyond_messages = (uncached + cache_read - sum(reply.context for reply in replies)) // len(replies)
    preamble = max(preamble, min(beyond_messages, preamble + _MOST_TOOL_TOKENS))
    prompts = shared(uncached + cache_read, [preamble + reply.context for reply in replies])
    # The cache holds the prompt before, if that was recent.
    likely = [0] + [
        min(sizes) if reply.at - before.at <= _CACHE_LASTS_SECONDS and not reply.follows_summary else 0
        for (before, reply), sizes in zip(pairwise(replies), pairwise(prompts), strict=True)
    ]
    reads = shared(min(cache_read, sum(likely)), likely)
    more = shared(cache_read - sum(reads), [prompt - read for prompt, read in zip(prompts, reads, strict=True)])
    outputs = shared(output, [reply.length for reply in replies])
    for reply, prompt, read, extra, out in zip(replies, prompts, reads, more, outputs, strict=True):
        yield CallRecord(reply.session, reply.at, "", prompt - read - extra, read + extra, out, None, reply)


def _usages(whole: Usage, records: Sequence[CallRecord], recorded: int, rates: Callable[[], Rates]) -> Iterator[Usage]:
    """Fill in what the records do not say. The first `recorded` of them are real."""
    uncached, outputs = [each.uncached for each in records], [each.output for each in records]
    writes = _completed(whole.cache_write, [each.cache_write for each in records], uncached, capped=True)
    reasoning = _completed(whole.reasoning, [each.usage and each.usage.reasoning for each in records], outputs)
    ones = [1] * len(records)
    calls = _completed(whole.api_calls, [*ones[:recorded], *[None] * (len(records) - recorded)], ones)
    tokens = [
        (each.uncached - write, each.output, each.cache_read, write)
        for each, write in zip(records, writes, strict=True)
    ]
    costs = [0] * len(records)
    if whole.cost:
        prices = rates() if len(records) > 1 else Rates()
        weights = [round(1000 * sum(n * rate for n, rate in zip(each, prices, strict=True))) for each in tokens]
        known = [each.usage and round((each.usage.cost or 0) * _PICO) for each in records]
        costs = _completed(round(whole.cost * _PICO), known, weights)
    actual_share = whole.actual / (whole.cost or 1)
    for at, (counts, thought, count, cost) in enumerate(zip(tokens, reasoning, calls, costs, strict=True)):
        amounts = cost / _PICO * actual_share, cost / _PICO * (1 - actual_share)
        sessions = (0, 0) if at else (whole.included, whole.unpriced)
        yield Usage._make((*counts, thought, count, *amounts, whole.priced, *sessions))


def caveats_of(whole: Usage, part: Usage, *, is_estimate: bool) -> Caveats:
    return Caveats((part.tokens or bool(part.cost)) if is_estimate else 0, whole.unpriced, whole.included)


def _placed(
    session: Session, model: str, task: str, whole: Usage, evidence: CallEvidence, rates: Callable[[], Rates]
) -> Iterator[PlacedCall]:
    records = evidence.records if min(unrecorded(whole, evidence.records)) >= 0 else ()
    rest = unrecorded(whole, records)
    if not records and not (evidence.replies and (whole.tokens or whole.cost)):
        caveats = caveats_of(whole, whole, is_estimate=not task)
        yield PlacedCall(session.id, model, task, session.started_at or session.last_active, whole, caveats)
        return
    every = [*records]
    if any(rest) or not records:
        stand_ins = [StoredReply(0, session.id, record.at, 0, 0) for record in records[:1]]
        every += _estimated(rest, evidence.replies or stand_ins, evidence.prompt_tokens)
    for at, (record, usage) in enumerate(zip(every, _usages(whole, every, len(records), rates), strict=True)):
        is_recorded = at < len(records)
        caveats = caveats_of(whole, usage, is_estimate=not is_recorded)
        yield PlacedCall(session.id, model, task, record.at, usage, caveats, record.reply, is_recorded)


def _occasions(task: str, replies: Sequence[StoredReply]) -> Sequence[StoredReply]:
    """Choose the replies at which an unlogged side task probably ran."""
    if task == _TITLE_TASK:
        return replies[:1]
    if task == _COMPRESSION_TASK:  # It summarises the context of the reply before.
        pairs = pairwise(replies)
        return [new._replace(context=old.context) for old, new in pairs if new.follows_summary] or replies[-1:]
    return replies


def placed_calls(session: Session, evidence: CallEvidence, rates_of: Callable[[str], Rates]) -> Iterator[PlacedCall]:
    """Put a time on every call that the session's row and its side tasks count."""
    main, shares = session.model or "", defaultdict(list)
    for model, usage in split_by_model(main, session.usage, session.model_usage):
        shares[model].append(usage)
    own = [record for record in evidence.records if not record.task]
    answered = {record.reply for record in own}
    unexplained = [reply for reply in evidence.replies if reply not in answered] or evidence.replies
    for model, usages in shares.items():
        records = [each for each in own if (each.model if each.model in shares else main) == model]
        known = evidence._replace(replies=unexplained, records=records)
        yield from _placed(session, model, "", total(usages), known, partial(rates_of, model))
    for model, task, usage in session.side_tasks:
        records = [each for each in evidence.records if (each.task, each.model) == (task, model)]
        # What the log has lost came before what it still has.
        earlier = [
            reply for reply in evidence.replies if records and reply.at < records[0].at and reply not in answered
        ]
        known = CallEvidence(earlier or _occasions(task, evidence.replies), records)
        yield from _placed(session, model, task, usage, known, partial(rates_of, model))


def gathered(calls: Iterable[PlacedCall], key: Callable[[PlacedCall], Key]) -> dict[Key, list[PlacedCall]]:
    """Group calls by a key. A side task that falls into one group is no estimate there."""
    keyed = [(key(call), call) for call in calls]
    reached: dict[tuple[str, str, str], set[Key]] = defaultdict(set)
    for group, call in keyed:
        reached[call.session, call.model, call.task].add(group)
    groups: dict[Key, list[PlacedCall]] = defaultdict(list)
    for group, call in keyed:
        is_certain = call.task and len(reached[call.session, call.model, call.task]) == 1
        groups[group].append(call._replace(caveats=call.caveats._replace(shared=0)) if is_certain else call)
    return groups


def added_up(calls: Sequence[PlacedCall]) -> tuple[Usage, Caveats]:
    return total(call.usage for call in calls), all_caveats(call.caveats for call in calls)
