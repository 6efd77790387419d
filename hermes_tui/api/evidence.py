"""Gathers the stored messages that may answer a question, masked for a model to read."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from hermes_tui.api.across import admitted
from hermes_tui.api.archive import Archive
from hermes_tui.api.masking import Masking
from hermes_tui.api.reading import message_in, speaker
from hermes_tui.api.recall import RecallRequest, recall_completely
from hermes_tui.api.results import ResultRow
from hermes_tui.config.settings import EmbeddingSettings
from hermes_tui.errors import ReportProgress, unreported
from hermes_tui.index.recall.ranking import Candidate
from hermes_tui.index.text.documents import PIECES
from hermes_tui.model.decode import FIELD_SEPARATOR, searched_text
from hermes_tui.model.records import Message
from hermes_tui.model.transcript import Entry, Transcript
from hermes_tui.query.description import parse_description
from hermes_tui.query.snippets import make_snippet
from hermes_tui.query.terms import SPOKEN_WEIGHT, Hit
from hermes_tui.text.safe import one_line

_CONVERSATIONS = 20
_NEIGHBOURS = 3
_LOOKED_THROUGH = 60
_HIT_CHARACTERS, _NEIGHBOUR_CHARACTERS = 1200, 700
# How many places further down the ranking these stand than their conversation's best message.
_OTHER_HIT, _STEP_BACK, _STEP_ON, _LAST_WORDS = 5, 5, 3, 8


class Passage(NamedTuple):
    """One message, or a part of it."""

    archive: Archive
    conversation: str
    title: str
    hit: Hit
    """Where it opens."""
    timestamp: float | None
    role: str
    text: str
    weak: bool = False


class Evidence(NamedTuple):
    question: str
    """Masked."""
    passages: list[Passage]
    """The most promising first."""
    notices: list[str]


def _place(conversation: str, transcript: Transcript, entry: Entry) -> Hit:
    return Hit(conversation, transcript.chain[0], entry.id, PIECES.index(entry.piece), SPOKEN_WEIGHT)


def _part(text: str, start: int, characters: int) -> str:
    start = start if len(text) > max(start, characters) else 0
    return "…" * bool(start) + text[start : start + characters] + "…" * (len(text) > start + characters)


def _matching_part(message: Message, candidate: Candidate) -> str:
    """Quote what was said, if that is what was found; otherwise the place in a tool's call or result."""
    terms = [term for term in candidate.terms if len(term.text) > 1] or candidate.terms
    if candidate.start is None:
        for text in (message.text, searched_text(message)):
            if found := make_snippet(None, text, terms, _HIT_CHARACTERS // 2):
                return text.replace(FIELD_SEPARATOR, " · ") if len(text) <= _HIT_CHARACTERS else found.text
    return _part(message.text, candidate.start or 0, _HIT_CHARACTERS)


def _passages_in(row: ResultRow, candidate: Candidate, masking: Masking) -> Iterator[tuple[int, Passage]]:
    """Give a chat's hits, the talk around them, and its end, where things get decided; each with its rank there."""
    conversation = row.conversation
    title = one_line(masking.heading(conversation), 100)
    family = row.archive.family(candidate.hits[0].chain if candidate.hits else conversation.id)
    transcript = row.archive.transcript(family.conversation.chain)
    entries = transcript.entries

    def spoken(positions: range, count: int) -> Iterator[tuple[Entry, Message]]:
        talk = (entries[at] for at in positions[:_LOOKED_THROUGH] if entries[at].role != "tool")
        messages = (each for entry in talk for each in transcript.messages([entry], masking.rows))
        return islice(((entry, message) for entry, message in messages if message.text.strip()), count)

    def passage(entry: Entry, message: Message, text: str = "") -> Passage:
        text = text or _part(message.text, 0, _NEIGHBOUR_CHARACTERS)
        place = _place(conversation.id, transcript, entry)
        return Passage(row.archive, conversation.id, title, place, message.timestamp, speaker(message), text)

    positions = {(entry.id, PIECES.index(entry.piece)): at for at, entry in enumerate(entries)}
    centres = [positions[key] for hit in candidate.hits if (key := (hit.message_id, hit.piece)) in positions]
    for number, at in enumerate(centres):
        for entry, message in transcript.messages([entries[at]], masking.rows):
            yield _OTHER_HIT * bool(number), passage(entry, message, _matching_part(message, candidate))
    around = [(_OTHER_HIT * bool(number), at) for number, at in enumerate(centres)] or [(-_STEP_ON, -1)]
    for behind, at in around:
        for step, way in ((_STEP_ON, range(at + 1, len(entries))), (_STEP_BACK, range(at - 1, -1, -1))):
            for distance, (entry, message) in enumerate(spoken(way, _NEIGHBOURS), 1):
                yield behind + step * distance, passage(entry, message)
    for entry, message in spoken(range(len(entries) - 1, -1, -1), 2):
        yield _LAST_WORDS, passage(entry, message)


def evidence_for(
    maskings: Mapping[Archive, Masking],
    question: str,
    embeddings: EmbeddingSettings,
    progress: ReportProgress = unreported,
) -> Evidence:
    """Recall the conversations closest to a question, and order their passages by promise."""
    description, archives = parse_description(question), [*maskings]
    request = RecallRequest(description, _CONVERSATIONS, embeddings=embeddings)
    found = recall_completely(admitted(archives, description.filters), request, progress)
    rows = found.load()
    for row in rows:  # A password that one of them names may stand bare in another.
        maskings[row.archive].learn(row.conversation)
    best: dict[tuple[Archive, Hit], tuple[int, Passage]] = {}
    for rank, row in enumerate(rows):
        for behind, each in _passages_in(row, found.candidates[row.key], maskings[row.archive]):
            place, each = best.get((each.archive, each.hit), (rank + behind, each))
            best[each.archive, each.hit] = min(place, rank + behind), each._replace(weak=found.is_weak(row.key))
    passages = [each for _place, each in sorted(best.values(), key=lambda pair: pair[0]) if each.text]
    return Evidence(maskings[archives[0]].text(question), passages, found.notices)


def passage_of(masking: Masking, session: str, message_id: int, text: str) -> Passage:
    """Place a text that a tool gave from this message."""
    archive = masking.archive
    family = archive.family(session)
    family = family.at(family.root_id)
    transcript, entry, message = message_in(archive, family, message_id, masking.rows)
    title, place = one_line(masking.heading(family.conversation), 100), _place(family.root_id, transcript, entry)
    return Passage(archive, family.root_id, title, place, message.timestamp, speaker(message), text)
