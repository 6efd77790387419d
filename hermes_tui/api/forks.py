"""Finds where a fork left its conversation, and the messages with which each part opens.

A fork's stored parent is the part that was the newest when it was made, wherever it was made from. It begins with
copies of what came before, and they tell the place.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.errors import CancelCheck
from hermes_tui.model.lineage import Lineage
from hermes_tui.model.records import Message
from hermes_tui.model.transcript import Entry, Transcript

_OPENING_MESSAGES, _OPENING_LENGTH = 60, 300


class Said(NamedTuple):
    is_prompt: bool
    timestamp: float | None
    words: str


class Departure(NamedTuple):
    part: str
    """The session that holds the last message which the fork shares."""
    opening: list[Said]
    """The first messages that are the fork's own."""


def _match_key(message: Message) -> int:
    return hash((message.kind, message.text, *((call.name, call.arguments) for call in message.calls)))


def _spoken(transcript: Transcript, check_cancelled: CancelCheck) -> Iterator[tuple[Entry, Message]]:
    """Load a transcript without tool results, which are large, and their copies may be shortened."""
    for each in transcript.messages([entry for entry in transcript.entries if entry.role != "tool"]):
        check_cancelled()
        yield each


class _Trunk:
    """A chain up to a fork's stored parent."""

    def __init__(self, transcript: Transcript, check_cancelled: CancelCheck) -> None:
        self._chain = transcript.chain
        self._said = [
            (_match_key(message), entry.session_id, message.kind == "summary", message.timestamp or 0)
            for entry, message in _spoken(transcript, check_cancelled)
        ]

    def departure(self, fork: Iterator[Message], forked_at: float) -> Departure:
        said = [each for each in self._said if each[3] <= forked_at]
        first_places = {key: at for at, (key, *_rest) in reversed(list(enumerate(said)))}
        part, following, has_jumped = self._chain[-1], 0, False
        for number, message in enumerate(fork):
            key = _match_key(message)
            if message.kind == "summary" and key not in first_places:
                part, following, has_jumped = self._chain[-1], len(said), True  # It compressed all that there was.
                continue
            if message.kind == "summary":
                following, has_jumped = first_places[key], True
            while following < len(said) and said[following][2] and said[following][0] != key:
                following += 1  # A fork from a compressed message has the turns without the summaries.
            if following < len(said) and said[following][0] == key:
                part, following = said[following][1], following + 1
                has_jumped = message.kind == "summary"
            elif not (has_jumped and first_places.get(key, inf) < following):  # Else a copy after the summary.
                own = [message, *islice(fork, _OPENING_MESSAGES)]
                return Departure(part if number else self._chain[0], _opening(own))
        return Departure(part, [])


def _opening(messages: Iterable[Message]) -> list[Said]:
    spoken = (message for message in messages if message.kind == "message" and message.text)
    return [Said(each.is_prompt, each.timestamp, each.words[:_OPENING_LENGTH]) for each in spoken]


def departures(
    archive: Archive, lineage: Lineage, forks: list[str], check_cancelled: CancelCheck
) -> dict[str, Departure]:
    """Find where each of these forks left its parent."""
    trunks: dict[str, _Trunk] = {}
    found = {}
    for fork in forks:
        parent = lineage.parents[fork] or ""
        if parent not in trunks:
            chain = lineage.chain(lineage.chain_start(parent))
            trunks[parent] = _Trunk(archive.transcript(chain[: chain.index(parent) + 1]), check_cancelled)
        messages = (message for _entry, message in _spoken(archive.transcript([fork]), check_cancelled))
        found[fork] = trunks[parent].departure(messages, lineage.sessions[fork].started_at or inf)
    return found


def openings(archive: Archive, chain: Sequence[str]) -> dict[str, list[Said]]:
    """Give each part's first messages, without what compression copied. For a fork, see its `Departure`."""
    transcript = archive.transcript(chain)
    own: dict[str, list[Entry]] = {part: [] for part in chain}
    for entry in transcript.entries:
        if entry.role != "tool" and len(own[entry.session_id]) < _OPENING_MESSAGES:
            own[entry.session_id].append(entry)
    return {part: _opening(message for _entry, message in transcript.messages(each)) for part, each in own.items()}
