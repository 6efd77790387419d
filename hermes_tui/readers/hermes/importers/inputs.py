"""A file that may hold history: the limits on it, the sentences that name its faults, and where it is unpacked."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

from hermes_tui.errors import Damaged, StoreError
from hermes_tui.system.folders import cache_folder, make_private_file, make_private_folder
from hermes_tui.system.processes import is_running
from hermes_tui.text.i18n import _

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
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
ShowError = Callable[[str], None]
"""Is told of a part that was left out, in a sentence that names it."""


class BadInput(Exception):
    """A fault, with a translated message. It costs the message, line or file that was being read, and nothing else."""


class NotHistory(BadInput):
    """There was no history in it at all."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason or _("It holds no Hermes history."))


class InputFile(NamedTuple):
    path: Path
    member: str
    """Its name inside the zip at `path`. It is shown, and never used as a path."""
    is_database: bool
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


def fault_in(place: object, error: Exception) -> str:
    """Say in a sentence what is wrong with a file, or with a part of one."""
    if isinstance(error, (Damaged, *ZIP_ERRORS)):
        error = cut_short()
    elif isinstance(error, UnicodeError):
        error = BadInput(_("It is not UTF-8 text."))
    elif isinstance(error, StoreError) and str(place) in str(error):
        return str(error)
    reason = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
    return _("{path}: {reason}").format(path=place, reason=reason)


def cut_short() -> BadInput:
    return BadInput(_("It is damaged or cut short."))


def too_deep(levels: int) -> BadInput:
    return BadInput(_("It is nested more than {n} levels deep.").format(n=levels))


def too_large() -> BadInput:
    message = _("It has more than {megabytes} MB or {values} values.")
    return BadInput(message.format(megabytes=MOST_RECORD_CHARACTERS >> 20, values=f"{MOST_RECORD_VALUES:,}"))


def require_shallow(value: object) -> None:
    """Refuse a value that is nested too deep to be stored."""
    level = [value]
    for _depth in range(MOST_JSON_LEVELS + 1):
        lists = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for items in lists for item in items]):
            return
    raise too_deep(MOST_JSON_LEVELS)


def require_believable(size: int, packed_size: int) -> None:
    """Refuse what unpacks to too much."""
    if size > MOST_UNPACKED_BYTES:
        raise BadInput(_("Its history unpacks to more than {n} GB.").format(n=MOST_UNPACKED_BYTES >> 30))
    if size > max(MOST_RECORD_CHARACTERS, packed_size * MOST_PACKING_RATIO):
        raise BadInput(_("It unpacks to more than {n} times its size.").format(n=MOST_PACKING_RATIO))


SPARE_BYTES = 2**26


def abandoned(folder: Path, prefix: str = "") -> Iterator[Path]:
    """Find the temporary files, named by the prefix and a process id, of processes that were killed."""
    for path in folder.glob(f"{prefix}*-*"):
        if (owner := path.name.removeprefix(prefix).partition("-")[0]).isdecimal() and not is_running(int(owner)):
            yield path


def remove_abandoned_copies() -> None:
    for folder in abandoned(cache_folder() / "unpacked"):
        shutil.rmtree(folder, ignore_errors=True)


def require_room(folder: Path, size: int) -> None:
    if shutil.disk_usage(folder).free < size:
        raise BadInput(_("There is no room to unpack it in {folder}.").format(folder=folder))


@contextmanager
def room_to_unpack(size: int) -> Iterator[Path]:
    """Lend a folder in the cache, since the system's temporary one may be in memory."""
    remove_abandoned_copies()
    require_room(parent := make_private_folder(cache_folder() / "unpacked"), size + SPARE_BYTES)
    with TemporaryDirectory(prefix=f"{os.getpid()}-", dir=parent) as folder:
        yield Path(folder)


def unpack(opener: Opener, path: Path, magic: bytes = b"") -> Path:
    """Copy a packed file to this path, if it begins with `magic`."""
    with opener() as packed, make_private_file(path).open("wb") as unpacked:
        if packed.read(len(magic)) != magic:
            raise BadInput(_("It is not an SQLite database."))
        unpacked.write(magic)
        shutil.copyfileobj(packed, unpacked)
    return path
