"""Finding where a fork left its conversation, and which tool call started which sub-agent."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

from hermes_tui.api.archive import Archive, Family
from hermes_tui.errors import CancelCheck
from hermes_tui.model.decode import decode
from hermes_tui.model.lineage import DELEGATING_TOOL, Lineage
from hermes_tui.model.payload import searchable_values
from hermes_tui.model.records import Link, Message, ToolCall
from hermes_tui.model.transcript import Entry, Transcript

_OPENING_MESSAGES, _OPENING_LENGTH = 60, 300


class Said(NamedTuple):
    is_prompt: bool
    timestamp: float | None
    words: str
    author: str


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
    return [Said(each.is_prompt, each.timestamp, each.words[:_OPENING_LENGTH], each.author) for each in spoken]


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


_STORED_WITHIN_SECONDS = 600


class Delegations:
    def __init__(self, archive: Archive, family: Family) -> None:
        self._archive = archive
        self._lineage = family.lineage
        offshoots = family.lineage.offshoots(family.conversation.id)
        self.subagents = [child for child in offshoots if family.lineage.links[child] is Link.SUBAGENT]
        self._goals: dict[str, str] = {}

    def goal(self, subagent: str) -> str:
        if subagent not in self._goals:
            first = next(self._archive.records.rows_by(subagent, "user"), None)
            self._goals[subagent] = decode(first).text if first else ""
        return self._goals[subagent]

    def spawned_by(self, call: ToolCall, called_at: float | None) -> list[str]:
        if all(part.acts_as != DELEGATING_TOOL for part in call.parts):
            return []

        def distance(subagent: str) -> float:
            return abs((self._lineage.sessions[subagent].started_at or 0) - (called_at or 0))

        nearest_first: Sequence[str] = sorted(self.subagents, key=distance)[:40]
        goals = [value.strip() for value in searchable_values(call.arguments)]
        by_goal = (next((child for child in nearest_first if self.goal(child) == goal), None) for goal in goals if goal)
        found = list(dict.fromkeys(filter(None, by_goal)))
        return found or [child for child in nearest_first[:1] if distance(child) < _STORED_WITHIN_SECONDS]
