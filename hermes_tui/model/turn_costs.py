"""What each turn of a conversation cost, and why."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import accumulate, pairwise
from typing import NamedTuple

from hermes_tui.model.activity import activity_of
from hermes_tui.model.calls import PlacedCall, added_up, gathered
from hermes_tui.model.records import Message
from hermes_tui.model.replies import Measure
from hermes_tui.model.transcript import Entry, Transcript
from hermes_tui.model.turns import group_entries, split_group
from hermes_tui.model.usage import UNKNOWN_KEY, Group, Usage, total
from hermes_tui.text.safe import one_line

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
