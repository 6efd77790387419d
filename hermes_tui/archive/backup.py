"""The format of a backup, and of what a pull receives: a run of frames, each one checksummed block.

    start (profile marks (session messages* picture*)* notes)* preferences end

The last frame holds a digest of all before it. This is users' data: a change needs a new `VERSION`.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import msgpack

from hermes_tui.archive.blocks import BadBlock, encode, pack, pack_encoded, unpack, zstd  # type: ignore[attr-defined]
from hermes_tui.archive.layout import DELETED, UNCOPIED, SessionRow
from hermes_tui.archive.reading import Records
from hermes_tui.system.log import suppress_and_log

MAGIC = b"\x89hermes-tui backup\r\n\x1a\n"
VERSION = 1
_FRAME_BYTES = 2**20


class Start(NamedTuple):
    version: int
    archive: str
    profiles: list[int]
    """The numbers of all that it has."""


class ProfileFrame(NamedTuple):
    number: int
    agent: str
    name: str
    kind: str
    keeping: bool
    epoch: int
    change: int
    series: int
    last_id: int
    message_columns: list[str]


class SessionFrame(NamedTuple):
    id: str
    columns: dict[str, Any]
    usage: list[dict[str, Any]]
    calls: list[list[Any]]
    rows: int
    """How many messages follow, each as its id, state, fate and record."""
    deleted: bool
    incomplete: bool
    forgotten: bytes | None
    """If it went on after it was forgotten."""


class FrameWriter:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._digest = hashlib.sha256()
        stream.write(MAGIC)

    def _write(self, block: bytes) -> None:
        self._digest.update(block)
        self._stream.write(len(block).to_bytes(4) + block)

    def add(self, kind: str, *values: object) -> None:
        self._write(pack([kind, *values]))

    def add_messages(self, encoded: Sequence[bytes]) -> None:
        self._write(pack_encoded([encode("messages"), *encoded]))

    def finish(self) -> None:
        self.add("end", self._digest.digest())
        self._stream.flush()


class TooLarge(BadBlock):
    """A frame is past the limit."""


def bounded(block: bytes, most_bytes: int, most_values: int) -> tuple[Any, int]:
    """Unpack a stranger's block, and give its size too."""
    unpacker, left = zstd.ZstdDecompressor(), most_values

    def count(container: Any) -> None:
        nonlocal left
        if (left := left - len(container)) < 0:
            raise TooLarge

    try:
        data = unpacker.decompress(block, most_bytes + 1)
    except zstd.ZstdError as error:
        raise BadBlock from error
    if len(data) > most_bytes:
        raise TooLarge
    if not unpacker.eof or unpacker.unused_data:
        raise BadBlock
    if len(data) > most_values:  # Each byte could become an object.
        limits = {"max_array_len": most_values, "max_map_len": most_values}
        msgpack.unpackb(data, raw=True, strict_map_key=False, list_hook=count, object_hook=count, **limits)
    return unpack(block), len(data)


def frames(stream: IO[bytes], most_bytes: int, most_values: int) -> Iterator[tuple[str, list[Any], int]]:
    """Give each frame after the magic, with its unpacked size. Raises ValueError where the file is cut or damaged."""
    digest = hashlib.sha256()
    while (size := int.from_bytes(stream.read(4))) <= most_bytes:
        match bounded(block := stream.read(size), most_bytes, most_values):
            case ["end", stated], _size if stated == digest.digest():
                return
            case [str(kind), *values], size if kind != "end":
                digest.update(block)
                yield kind, values, size
            case _:
                break
    raise BadBlock


def _add_session(frames: FrameWriter, records: Records, row: SessionRow) -> None:
    record, calls = records.session_record(row.id), records.calls([row.id]).get(row.id, ())
    columns = record.columns and {**record.columns, "system_prompt": records.system_prompt(row.id)}
    facts = row.rows, row.status == DELETED, bool(row.unread or row.rows < row.rows_before_loss), row.forgotten
    frames.add("session", *SessionFrame(row.id, {**columns}, [*record.usage], [[*each[1:]] for each in calls], *facts))  # type: ignore[list-item]
    encoded, size = list[bytes](), 0
    for header, message in records.messages(row.id, lambda _header: True):
        encoded.append(data := encode([header.id, header.state, header.fate, message]))
        if (size := size + len(data)) > _FRAME_BYTES:
            frames.add_messages(encoded)
            encoded, size = [], 0
    if encoded:
        frames.add_messages(encoded)
    for relative, path in records.pictures([row.id]).items():
        with suppress_and_log(FileNotFoundError):
            frames.add("picture", relative, path.read_bytes())


def add_profile(frames: FrameWriter, records: Records, name: str, notes: object, after_change: int) -> Iterator[None]:
    """Write what changed after that number. It yields after each session, and must run in one transaction."""
    state, columns = records.state(), records.cursor().get("message_columns", [])
    figures = state.epoch, state.change, state.series, state.last_id
    frames.add(
        "profile", *ProfileFrame(state.number, state.agent, name, state.kind, bool(state.keeping), *figures, columns)
    )
    changed = f"change > ? AND pending <> {UNCOPIED} ORDER BY last_time"
    # What is left out on purpose, or is shown only while the agent has it, is not handed on.
    passing = f"(lasting IS 0 AND rows AND (forgotten NOT NULL OR {int(state.keeping)}))"
    marks = records.session_rows(f"(record IS NULL OR {passing} AND forgotten NOT NULL) AND {changed}", after_change)
    frames.add("marks", {row.id: row.forgotten for row in marks})
    for key in records.session_ids(f"record NOT NULL AND NOT {passing} AND {changed}", after_change):
        _add_session(frames, records, records.session_row(key))
        yield
    frames.add("notes", notes)
