"""Reading a conversation: whole and in one state, cut to a number of characters, or one of its pictures."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import NamedTuple, TypeVar

from hermes_tui.api.archive import Archive, Family
from hermes_tui.errors import UserError
from hermes_tui.model.pictures import has_picture_suffix, inline_picture, picture_name, picture_type
from hermes_tui.model.records import Message, ToolCall
from hermes_tui.model.transcript import Entry, LoadRows, Transcript
from hermes_tui.system.folders import cannot_write
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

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


LARGEST_PICTURE = 100_000_000


def viewable_picture(archive: Archive, family: Family, address: str) -> tuple[bytes, str]:
    """Return a stored picture, with the suffix that its bytes call for: the system chooses the viewer by that.

    Nothing is fetched, because an address in a message can be anyone's.
    """
    if re.match(r"https?://", address, re.IGNORECASE):
        raise UserError(_("Only this picture's address is stored: {address}").format(address=one_line(address)))
    if address.startswith("data:"):
        picture = inline[1] if (inline := inline_picture(address)) else b""
    else:
        picture = read_picture(archive, family, address.removeprefix("file://"))
    if (kind := picture_type(picture)) is None:
        raise UserError(_("That is not a picture, so it is not opened."))
    return picture, f".{kind.replace('jpeg', 'jpg')}"


def _kept_copies(archive: Archive, family: Family, path: str) -> Iterator[Path]:
    copies = archive.records.pictures(family.lineage.sessions)
    return (copy for relative, copy in copies.items() if path.replace("\\", "/").endswith(f"/{relative}"))


def _on_this_machine(path: str, folder: str | None) -> Iterator[Path]:
    path = path[1:] if os.name == "nt" and re.match("/[A-Za-z]:", path) else path  # From file:///C:/…
    whole = os.path.join(folder or "", os.path.expanduser(path) if path.startswith("~/") else path)
    # Merely looking at a network path makes Windows sign in to that host.
    if re.match(r"[A-Za-z]:[\\/]" if os.name == "nt" else r"/(?![\\/])", whole):
        yield Path(whole)


def read_picture(archive: Archive, family: Family, path: str) -> bytes:
    """Read the file if it is still there, or else our copy. A message can name any file, so it must be a picture."""
    name = one_line(picture_name(path))
    for candidate in (*_on_this_machine(path, family.conversation.cwd), *_kept_copies(archive, family, path)):
        try:
            if os.path.exists(candidate):
                return _read(candidate.resolve(), name)
        except OSError as error:
            raise UserError(_("Cannot read {path}: {reason}.").format(path=name, reason=error.strerror)) from error
    raise UserError(_("The picture {name} is not on this machine, and no copy was kept.").format(name=name))


def _read(file: Path, name: str) -> bytes:
    # A link may lead to a pipe, or to a database, whose locks would go if it were opened.
    if not (has_picture_suffix(file.name) and file.is_file()):
        raise UserError(_("That is not a picture, so it is not opened."))
    if file.stat().st_size > LARGEST_PICTURE:
        raise UserError(_("{name} is larger than {size}.").format(name=name, size=megabytes(LARGEST_PICTURE)))
    return file.read_bytes()
