"""The replies that a chain's model calls left behind, and how much the model had been sent for each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hermes_tui.model.records import UNDONE, Row, Session
from hermes_tui.model.transcript import Entry, Transcript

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
