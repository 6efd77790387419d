"""The replies that a chain's model calls left behind, and the recorded calls that are paired with them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

from hermes_tui.model.call_log import LoggedCall, moments_of
from hermes_tui.model.records import UNDONE, Row, Session
from hermes_tui.model.runs import RunRecord
from hermes_tui.model.transcript import Entry, Transcript
from hermes_tui.model.usage import Usage

BYTES_PER_TOKEN = 4
_IMAGE_BYTES = 6000
"""What a message with pictures weighs at most: a model is not billed for their bytes."""


class Measure(NamedTuple):
    """A row without its text. Sizes are in bytes."""

    at: float | None
    size: int
    reasoning: int
    has_image: bool

    @classmethod
    def of(cls, row: Row) -> "Measure":
        content, calls, reasoning = (
            len((text or "").encode()) for text in (row.content, row.tool_calls, row.reasoning)
        )
        return cls(row.timestamp, content + calls, reasoning, (row.content or "")[:1] == "\0")

    @property
    def sent(self) -> int:
        return min(self.size, _IMAGE_BYTES) if self.has_image else self.size


class StoredReply(NamedTuple):
    id: int
    session: str
    at: float
    context: int
    """The tokens of the messages that it answered, by their size."""
    length: int
    follows_summary: bool = False
    """Whether it is the first since a compression, which leaves little in the provider's cache."""


def _walk(
    part: Session, ids: Sequence[int], own: Mapping[int, Entry], summaries: set[int], measures: Mapping[int, Measure]
) -> Iterator[StoredReply]:
    context = copied = undone = 0
    moment, follows_summary = part.started_at, False
    for row_id in ids:
        if (measure := measures.get(row_id)) is None:
            continue
        if (entry := own.get(row_id)) is None:
            copied += measure.sent  # They open a new generation if a summary follows.
            continue
        context, copied = copied + (0 if row_id in summaries else context), 0
        follows_summary |= row_id in summaries
        undone = undone if entry.state == UNDONE else 0
        moment = measure.at or moment
        if entry.role == "assistant" and entry.piece != "summary" and moment is not None:
            sent, length = (context + undone) // BYTES_PER_TOKEN, measure.size + measure.reasoning
            yield StoredReply(row_id, part.id, moment, sent, length, follows_summary)
            follows_summary = False
        if entry.state == UNDONE:
            undone += measure.sent
        else:
            context += measure.sent


def _without_inherited(part: Session, replies: list[StoredReply]) -> list[StoredReply]:
    """Leave out the parent's replies with which a branch opens, since they cost it nothing."""
    if part.parent_id is None and part.branched_from is None:
        return replies
    later = [reply for reply in replies if reply.at >= (part.started_at or 0) - 1] or replies
    return later[-part.usage.api_calls :]


def replies_in(
    parts: Sequence[Session], transcript: Transcript, ids: Mapping[str, Sequence[int]], measures: Mapping[int, Measure]
) -> list[StoredReply]:
    """List a chain's replies in order. Undone ones were paid for and count; compression's copies do not."""
    own: dict[int, Entry] = {}
    for entry in transcript.with_undone() if transcript.undone else transcript.entries:
        if entry.id not in own or entry.role == "assistant":  # A summary's row may carry a reply.
            own[entry.id] = entry
    summaries = {row_id for row_id, _piece in transcript.boundaries}
    first, *rest = ([*_walk(part, ids[part.id], own, summaries, measures)] for part in parts)
    return [*_without_inherited(parts[0], first), *(reply for replies in rest for reply in replies)]


REVIEW_TASK = "background_review"
"""The one side task that is logged. Only the current Hermes counts it."""
# Older Hermes stores all of a turn's replies at its end.
_BURST_SECONDS = 5
_LOG_PRECISION = 0.002
_ROUNDED_SECONDS = 1


class CallRecord(NamedTuple):
    session: str
    at: float
    model: str
    uncached: int
    """Input and cache writes."""
    cache_read: int
    output: int
    cache_write: int | None
    reply: StoredReply | None
    number: int = 0
    """In the log."""
    usage: Usage | None = None
    """Our own runs also know the reasoning tokens and the price."""
    task: str = ""


def billed(usage: Usage) -> tuple[int, int, int]:
    """Give the counters that every record has: uncached input, cache reads and output."""
    return usage.input + usage.cache_write, usage.cache_read, usage.output


def unrecorded(usage: Usage, records: Sequence[CallRecord]) -> tuple[int, int, int]:
    """Give what is left of `billed` once these records are taken off."""
    uncached, cache_read, output = billed(usage)
    for record in records:
        uncached, cache_read, output = (
            uncached - record.uncached,
            cache_read - record.cache_read,
            output - record.output,
        )
    return uncached, cache_read, output


def _from_runs(runs: Sequence[RunRecord], replies: Sequence[StoredReply]) -> Iterator[CallRecord]:
    """Pair our runs' calls with replies. They have no times of their own, but each stored one reply."""
    times = [reply.at for reply in replies]
    for run, end in zip(runs, [*(run.timestamp for run in runs[1:]), inf], strict=False):
        answers = iter(replies[bisect_left(times, run.timestamp) : bisect_left(times, end)])
        session, moment = run.session, run.timestamp
        for model, _task, usage in (call for call in run.calls if not call.task):
            if reply := next(answers, None):
                session, moment = reply.session, reply.at
            yield CallRecord(session, moment, model, *billed(usage), usage.cache_write, reply, usage=usage)


def _answers(moments: Sequence[float], replies: Sequence[StoredReply]) -> dict[int, StoredReply]:
    """Find each call's reply, by the call's position. Of several calls before one reply, the last gave it."""
    times = [reply.at for reply in replies]
    waiting: dict[int, list[int]] = defaultdict(list)
    for position, moment in enumerate(moments):
        at = bisect_left(times, moment - _LOG_PRECISION)
        stands_alone = at == 1 or (at > 1 and times[at - 1] - times[at - 2] > _BURST_SECONDS)
        # An import may have cut a reply's time to the second.
        is_late = stands_alone and at - 1 not in waiting and moment - times[at - 1] <= _ROUNDED_SECONDS
        waiting[at - is_late].append(position)
    answers: dict[int, StoredReply] = {}
    for first, calls in waiting.items():
        end = min(first + 1, len(times))
        while end < len(times) and end not in waiting and times[end] - times[end - 1] <= _BURST_SECONDS:
            end += 1
        answers.update(zip(calls[max(0, len(calls) - (end - first)) :], replies[first:end], strict=False))
    return answers


def _from_messages(
    parts: Sequence[Session], stored: Sequence[LoggedCall], replies: Sequence[StoredReply]
) -> Iterator[CallRecord]:
    """Take the calls that an agent stored. Of one that was read twice while it streamed, the longer is right."""
    calls = {(call.session, call.key): call for call in sorted(stored, key=lambda call: call.output)}
    by_time, starts = {reply.at: reply for reply in replies}, {part.id: part.started_at for part in parts}
    for call in calls.values():
        usage, moment = Usage(*call.counts, estimated=call.cost or 0, priced=1), call.at or starts[call.session] or 0
        yield CallRecord(
            call.session, moment, call.model, *billed(usage), usage.cache_write, by_time.get(moment), 0, usage
        )


def _from_log(
    parts: Sequence[Session], logged: Sequence[LoggedCall], replies: Sequence[StoredReply]
) -> Iterator[CallRecord]:
    calls = sorted(set(logged), key=lambda call: (call.clock, call.number))
    moments = moments_of(calls, [reply.at for reply in replies])
    answers = _answers(moments, replies)
    places = {part.id: place for place, part in enumerate(parts)}
    starts = [part.started_at or inf for part in parts]
    # The current Hermes leaves out a write of zero.
    no_write = 0 if any(call.cache_write for call in calls) else None
    for position, (call, moment) in enumerate(zip(calls, moments, strict=True)):
        # After compressing in mid-turn, 0.13 goes on logging under the parent's id.
        part = parts[max(places[call.session], bisect_right(starts, moment) - 1)]
        counters = (call.prompt - call.cache_read, call.cache_read, call.output, call.cache_write or no_write)
        yield CallRecord(part.id, moment, call.model, *counters, answers.get(position), call.number)


def _without_reviews(records: Sequence[CallRecord]) -> Iterator[CallRecord]:
    """Leave out Hermes' background reviews, which it logs from #1 and outside the session's counters."""
    has_answered, expected = False, 0
    for record in records:
        if record.reply is None and has_answered and record.number and record.number in (1, expected):
            expected = record.number + 1
        else:
            has_answered |= record.reply is not None
            yield record


def _counted(session: Session, records: list[CallRecord]) -> list[CallRecord]:
    """Choose the records that fit the session's counters. Any that add up to more are not believed."""
    if not any(unrecorded(session.usage, records)):
        return records
    answered = [record for record in records if record.reply]
    fitting = (each for each in ([*_without_reviews(records)], answered) if min(unrecorded(session.usage, each)) >= 0)
    return next(fitting, [])


def _with_tasks(session: Session, records: list[CallRecord]) -> list[CallRecord]:
    counted = _counted(session, records)
    left = set(records) - set(counted)
    return counted + [each._replace(task=REVIEW_TASK) for each in records if each in left and each.reply is None]


def records_of(
    parts: Sequence[Session], replies: Sequence[StoredReply], logged: Sequence[LoggedCall], runs: Sequence[RunRecord]
) -> dict[str, list[CallRecord]]:
    """Gather the recorded calls of each part of a chain, in order of time."""
    in_time = sorted(replies, key=lambda reply: reply.at)
    ours = [*_from_runs(runs, in_time)]
    taken = {record.reply for record in ours}
    found: dict[str, list[CallRecord]] = defaultdict(list)
    paired = _from_messages if any(call.key for call in logged) else _from_log
    for record in (*ours, *paired(parts, logged, [reply for reply in in_time if reply not in taken])):
        found[record.session].append(record)
    return {part.id: _with_tasks(part, sorted(found[part.id], key=lambda record: record.at)) for part in parts}
