"""Putting a session's usage on its model calls and its turns. The calls add up to the session exactly."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from heapq import nlargest
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from hermes_tui.model.activity import activity_of
from hermes_tui.model.call_records import CallRecord, Measure, StoredReply, unrecorded
from hermes_tui.model.records import Message, Session
from hermes_tui.model.transcript import Entry, Transcript, group_entries, split_group
from hermes_tui.model.usage import UNKNOWN_KEY, Caveats, Group, Usage, all_caveats, split_by_model, total
from hermes_tui.text.safe import one_line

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


LARGE_RESULT_BYTES = 2000
RESULTS_NAMED = 3
_WORDS_KEPT = 300
_NO_MODEL_ANSWERS_IN_SECONDS = 0.2
_JUST_AFTER_SECONDS = 0.005


class LargeResult(NamedTuple):
    message_id: int
    tool: str
    target: str
    size: int
    """In bytes."""


class TurnCost(NamedTuple):
    group: Group
    """Keyed by the prompt's message id."""
    prompt: Entry | None
    """None in a conversation that has no prompt."""
    words: str
    at: float | None
    context: int
    """The most tokens that one of its own calls sent."""
    compressions: int
    cache_misses: int
    results: Sequence[LargeResult]
    subagents: Usage
    side_tasks: Usage


def _cache_misses(calls: Sequence[PlacedCall]) -> set[PlacedCall]:
    """Find the recorded calls that read less than half of what the one before sent, where the provider caches."""
    recorded = sorted((call for call in calls if call.is_recorded), key=lambda call: call.at or 0)
    if not any(call.usage.cache_read for call in recorded):
        return set()
    return {
        call
        for before, call in pairwise(recorded)
        if 2 * call.usage.cache_read < min(before.usage.prompt_tokens, call.usage.prompt_tokens)
        and not (call.reply and call.reply.follows_summary)
    }


def _largest_context(calls: Iterable[PlacedCall]) -> int:
    sizes: Counter[object] = Counter()
    for call in calls:  # An estimate is made for each of the session's models.
        sizes[call if call.is_recorded else call.reply] += call.usage.prompt_tokens
    return max((size for made, size in sizes.items() if made), default=0)


def _large_results(transcript: Transcript, entries: Sequence[Entry], sizes: Mapping[int, Measure]) -> list[LargeResult]:
    results = ((sizes[each.id].sent, each.id) for each in entries if each.role == "tool" and each.id in sizes)
    wanted = {key: size for size, key in nlargest(RESULTS_NAMED, results) if size >= LARGE_RESULT_BYTES}
    found = []
    for group in group_entries(entries) if wanted else ():
        if any(entry.id in wanted for entry in group):
            for use in split_group([message for _entry, message in transcript.messages(group)])[1]:
                if use.result and use.result.id in wanted:
                    target = next((each.target for each in activity_of(use)), "")
                    found.append(
                        LargeResult(use.result.id, use.name, one_line(target, _WORDS_KEPT), wanted[use.result.id])
                    )
    return sorted(found, key=lambda result: -result.size)


def _starts(turns: Sequence[Sequence[Entry]], measures: Mapping[int, Measure]) -> list[float]:
    """Work out when each turn but the first began. Older Hermes stores a turn at its end, after its calls."""
    starts, ended = [], 0.0
    for entries in turns:
        # A summary stands at the end of the turn before, but was written in the next.
        known = (measures[each.id].at for each in entries if each.id in measures and each.piece != "summary")
        times = [*filter(None, known)] or [ended]
        at_once = len(times) > 1 and times[1] - times[0] < _NO_MODEL_ANSWERS_IN_SECONDS
        starts.append(min(times[0], ended + _JUST_AFTER_SECONDS) if at_once else times[0])
        ended = max(times)
    return list(accumulate(starts[1:], max))


def _compressions(transcript: Transcript, turns: Sequence[Sequence[Entry]]) -> list[int]:
    """Count each compression for the turn whose call came next, which is where the context falls."""
    counts, waiting = [0] * len(turns), 0
    for number, entries in enumerate(turns):
        for entry in entries:
            waiting += entry.key in transcript.boundaries
            if entry.role == "assistant" and entry.piece != "summary":
                counts[number], waiting = counts[number] + waiting, 0
    counts[-1] += waiting
    return counts


class Turns:
    """A turn for each prompt. What came before the first, and an undone turn, count for the turn beside them."""

    def __init__(self, transcript: Transcript, measures: Mapping[int, Measure]) -> None:
        typed = [entry for entry in transcript.entries if entry.role == "user" and entry.piece != "summary"]
        self.prompts: dict[Entry, Message] = {
            entry: message._replace(text=one_line(message.words, _WORDS_KEPT), stored=None, context="", images=())
            for entry, message in transcript.messages(typed)
            if message.is_prompt
        }
        self.heads: list[Entry | None] = [*self.prompts] or [None]
        self.entries: list[list[Entry]] = [[] for _head in self.heads]
        number, numbers = 0, {head: number for number, head in enumerate(self.heads)}
        for entry in transcript.entries:
            self.entries[number := numbers.get(entry, number)].append(entry)
        self._numbers = {entry.id: number for number, entries in enumerate(self.entries) for entry in entries}
        self._starts = _starts(self.entries, measures)

    def of_row(self, row_id: int | None, at: float | None) -> int:
        """Number a row's turn. One that is not in the transcript, such as a sub-agent's, goes by its time."""
        return self._numbers[row_id] if row_id in self._numbers else bisect_right(self._starts, at or 0)

    def of_call(self, call: PlacedCall) -> int:
        return self.of_row(call.reply.id if call.reply and not call.is_recorded else None, call.at)


def turn_costs(
    transcript: Transcript,
    measures: Mapping[int, Measure],
    own: Sequence[PlacedCall],
    delegated: Sequence[PlacedCall],
    is_chosen: Callable[[PlacedCall], bool] | None = None,
) -> list[TurnCost]:
    """Work out the cost of every turn, or of the chosen calls in the turns that have one."""
    turns = Turns(transcript, measures)
    by_turn = defaultdict(list, gathered([*own, *delegated], turns.of_call))
    misses, chain = _cache_misses(own), set(transcript.chain)
    compressions = _compressions(transcript, turns.entries)
    costs = []
    for number, (head, entries) in enumerate(zip(turns.heads, turns.entries, strict=True)):
        calls, prompt = [*filter(is_chosen, by_turn[number])], head and turns.prompts[head]
        if is_chosen and not calls:
            continue
        usage, caveats = added_up(calls)
        main = [call for call in calls if call.session in chain and not call.task]
        cost = TurnCost(
            group=Group(str(head.id) if head else UNKNOWN_KEY, usage, 1, caveats=caveats),
            prompt=head,
            words=prompt.text if prompt else "",
            at=prompt.timestamp if prompt else None,
            context=_largest_context(main),
            compressions=compressions[number],
            cache_misses=sum(call in misses for call in main),
            results=_large_results(transcript, entries, measures),
            subagents=total(call.usage for call in calls if call.session not in chain),
            side_tasks=total(call.usage for call in calls if call.session in chain and call.task),
        )
        costs.append(cost)
    return costs
