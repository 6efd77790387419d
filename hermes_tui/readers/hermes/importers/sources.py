"""A file or a zip's member that may hold history, and the limits on all of them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Literal, NamedTuple

MOST_RECORD_CHARACTERS = 256 * 2**20
"""Of a line or a JSON file, which is held in memory whole. A session of 20,000 messages has about a tenth of it."""
MOST_RECORD_VALUES = 20_000_000
MOST_JSON_LEVELS = 200
MOST_FIELD_NAMES = 250
MOST_FOLDER_LEVELS = 32
MOST_UNPACKED_BYTES = 64 * 2**30
MOST_PACKING_RATIO = 200
"""History packs to about a fifth. Only what unpacks to more than one record's limit is held to this."""
SQLITE_MAGIC = b"SQLite format 3\0"

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
Complain = Callable[[str], None]
"""Is told of a part that was left out, in a sentence that names it."""


class BadInput(Exception):
    """The message is translated. It costs the message, line or file that was being read, and nothing else."""


class NotHistory(BadInput):
    """There was no history in it at all."""


class InputFile(NamedTuple):
    path: Path
    member: str
    """Its name inside the zip at `path`. It is shown, and never used as a path."""
    kind: Literal["database", "text"]
    size: int
    open: Opener
    open_wal: Opener | None = None
    """For a packed database."""
    is_expected: bool = True
    """False if it merely lies among Hermes' files, so that holding no history is no fault."""

    @property
    def label(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2] or self.path.name
