"""Reading a conversation for an export or another program: whole and in one state, or cut to a number of characters."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import NamedTuple, TypeVar

from hermes_tui.api.archive import Archive, Family
from hermes_tui.errors import UserError
from hermes_tui.model.records import Message, ToolCall
from hermes_tui.model.transcript import Entry, LoadRows, Transcript
from hermes_tui.system.folders import cannot_write
from hermes_tui.text.i18n import _

T = TypeVar("T")

_HELD_IN_MEMORY = 4_000_000
_PIECE = 2**16


def read_whole(archive: Archive, session_id: str, work: Callable[[Family], T]) -> T:
    """Do work on a conversation that has just been compared with the agent's files, and whose blocks are sound."""

    def check() -> Family:
        family = archive.family(session_id, exactly=True)
        for block in (block for key in family.members for block in archive.records.blocks(key)):
            archive.records.block_records(block.number)
        return family

    family = archive.run(check)
    with archive.snapshot():
        return work(family)


def whole_text(archive: Archive, session_id: str, render: Callable[[Family], Iterable[str]]) -> Iterator[str]:
    """Render a conversation. Nothing comes before all is read, because what has been printed cannot be taken back."""
    with SpooledTemporaryFile(_HELD_IN_MEMORY, "w+", encoding="utf-8", newline="", errors="surrogatepass") as spool:
        try:
            read_whole(archive, session_id, lambda family: [spool.write(chunk) for chunk in render(family)])
            spool.seek(0)
        except OSError as error:
            raise cannot_write(Path(gettempdir()), error) from error
        yield from iter(partial(spool.read, _PIECE), "")


DEFAULT_CHARACTERS = 20_000
_NEIGHBOURS_SHARE = 4
"""So that one long result does not crowd out the talk, a message first gets at most this part of the whole."""


class Bounds(NamedTuple):
    characters: int = DEFAULT_CHARACTERS
    around: int | None = None
    """A message's id; without one, the end."""
    overhead: int = 1
    """The least that a message costs."""


class Excerpted(NamedTuple):
    entry: Entry
    message: Message
    clipped: bool = False


class Excerpt(NamedTuple):
    transcript: Transcript
    messages: list[Excerpted]
    omitted_before: int
    omitted_after: int


def _size(message: Message) -> int:
    arguments = (part.arguments for call in message.calls for part in call.parts)
    return sum(map(len, (message.shown, message.reasoning, message.stored or "", *arguments)))


def _clipped(message: Message, room: int) -> Message:
    """Cut a message to so many characters. What was said comes first, then the calls, then the rest."""

    def take(text: str) -> str:
        nonlocal room
        kept = text[:room]
        room -= len(kept)
        return kept

    text = take(message.shown)
    calls = tuple(ToolCall(part.id, part.name, take(part.arguments)) for call in message.calls for part in call.parts)
    reasoning = take(message.reasoning)
    return message._replace(
        text=text, payloads=(), calls=calls, reasoning=reasoning, stored=take(message.stored or "") or None
    )


def _no_message(message_id: int | None) -> UserError:
    return UserError(_("This conversation shows no message {id}.").format(id=message_id))


def _located(archive: Archive, family: Family, message_id: int | None) -> tuple[Transcript, int]:
    """Find a message's transcript and its position there. A search may have found it in a sub-agent's."""

    def chains() -> Iterator[tuple[str, ...]]:
        yield family.conversation.chain
        starts = dict.fromkeys(map(family.lineage.chain_start, family.conversation.subagents))
        yield from (family.at(start).conversation.chain for start in starts)

    for transcript in map(archive.transcript, chains()):
        if message_id is None:
            return transcript, len(transcript.entries) - 1
        for position, entry in enumerate(transcript.entries):
            if entry.id == message_id:
                return transcript, position
    raise _no_message(message_id)


def speaker(message: Message) -> str:
    return message.role if message.kind == "message" else message.kind


def message_in(
    archive: Archive, family: Family, message_id: int | None, load: LoadRows
) -> tuple[Transcript, Entry, Message]:
    """Load one message of a conversation or of its sub-agents."""
    transcript, position = _located(archive, family, message_id)
    for entry, message in transcript.messages([transcript.entries[position]], load):
        return transcript, entry, message
    raise _no_message(message_id)


def excerpt(archive: Archive, family: Family, bounds: Bounds, load: LoadRows | None = None) -> Excerpt:
    """Give the messages nearest the chosen one, with no gap between them."""
    transcript, centre = _located(archive, family, bounds.around)
    entries, room = transcript.entries, bounds.characters
    chosen: dict[int, tuple[Message, int]] = {}
    nearest_first = sorted(range(len(entries)), key=lambda at: abs(at - centre))
    first, last = centre + 1, centre
    for position in nearest_first:
        if room < bounds.overhead and position != centre:
            break
        first, last = min(first, position), max(last, position)
        for _entry, message in transcript.messages([entries[position]], load):
            share = bounds.characters // (1 if position == centre else _NEIGHBOURS_SHARE)
            chosen[position] = message, (allowed := min(_size(message), share, room))
            room -= max(allowed, bounds.overhead)
    messages: dict[int, Excerpted] = {}
    for position, (message, allowed) in chosen.items():
        more = min(max(room, 0), _size(message) - allowed)
        room, clipped = room - more, allowed + more < _size(message)
        messages[position] = Excerpted(
            entries[position], _clipped(message, allowed + more) if clipped else message, clipped
        )
    return Excerpt(transcript, [messages[at] for at in sorted(messages)], first, len(entries) - 1 - last)
