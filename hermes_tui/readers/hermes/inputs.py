"""Finding the files to import in a folder, a zip or a `.tar.gz`, and the limits on them. No other file is opened."""

import gzip
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from io import FileIO
from itertools import pairwise, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple, TypeVar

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


def require_plausible_size(size: int, packed_size: int) -> None:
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


T = TypeVar("T")

DEFAULT_PROFILE = "default"
_HOME_MARKS = {"config.yaml", ".env", "auth.json"}
_HOME_FOLDERS = {"sessions", "state-snapshots", "backups", "profiles"}
_DATABASE = re.compile(r"(?!.*(-wal|-shm|-journal|\.lock|\.json)$)state\.db.*", re.I)
_INPUT_IN_HOME = re.compile(r"(session|hermes_conversation)_.*\.json|.*\.(jsonl|zip)", re.I)
_ANY_INPUT = re.compile(
    r"(?!(auth|manifest|sessions)\.json$|request_dump_).*\.(db|bak|sqlite3?|json|jsonl|zip|tar\.gz|tgz)", re.I
)
_ENCRYPTED = 1
_LARGEST_READ = 2**24


def _is_wanted(name: str, *, in_home: bool) -> bool:
    """Tell an input by its name. A home also holds logins and other programs' files, so fewer names count there."""
    pattern = _INPUT_IN_HOME if in_home else _ANY_INPUT
    return not name.startswith(".") and bool(_DATABASE.fullmatch(name) or pattern.fullmatch(name))


def _profile_of(folders: Sequence[str]) -> str:
    return next((name for above, name in pairwise(folders) if above == "profiles"), DEFAULT_PROFILE)


def _members_by_profile(names: Iterable[str]) -> dict[str, list[str]]:
    """Pick the members of a packed home that hold history. The home may be wrapped in folders."""
    members = [(name.replace("\\", "/").split("/"), name) for name in names if not name.startswith("__MACOSX/")]
    levels = map(set, zip(*(parts[:-1] for parts, _name in members), strict=False))
    depth = len(list(takewhile(lambda names: len(names) == 1 and not names & _HOME_FOLDERS, levels)))
    is_home = any(parts[depth] in _HOME_MARKS for parts, _name in members)
    found: dict[str, list[str]] = {}
    for (*folders, name), member in members:
        in_root = folders[depth:]
        in_profile = in_root[2:] if in_root[:1] == ["profiles"] else in_root
        is_stray = in_profile[0] not in _HOME_FOLDERS if in_profile else name.lower().endswith(".jsonl")
        if _is_wanted(name, in_home=True) and not (is_stray and (is_home or in_profile != in_root)):
            found.setdefault(_profile_of(folders), []).append(member)
    if not found:
        raise NotHistory
    return found


def _open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    info = archive.getinfo(name)
    if name.lower().endswith(".zip"):
        raise BadInput(_("A zip inside a zip is not opened. Unpack it first."))
    # Other methods unpack a piece of any size at once.
    if info.flag_bits & _ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadInput(_("It is encrypted, or packed in an unusual way. Unpack it first."))
    return archive.open(info)


class _InPieces(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _LARGEST_READ:  # `tarfile` reads a header of any stated size at once.
            raise tarfile.ReadError
        return super().read(size)


class Finder:
    """Finds one profile's inputs. What it has opened or unpacked lasts until it is closed."""

    def __init__(self, profile: str, live_database: Path, show_error: ShowError) -> None:
        self._profile = profile
        self._live_database = os.path.realpath(live_database)
        self._show_error = show_error
        self._cleanup = ExitStack()
        self._seen: set[str] = set()
        self.other_profiles: dict[Path, set[str]] = {}
        """By the zip or folder that holds history of theirs, which was left."""

    def inputs(self, path: Path) -> list[InputFile]:
        """Find the inputs in a file, or in a folder and below."""
        if not os.path.isdir(path):
            return self.in_file(path)
        by_profile: dict[str, list[tuple[Path, bool]]] = {}
        for file, is_expected in self._walk(path, 0, in_home=False, is_home=False):
            by_profile.setdefault(_profile_of(file.parent.relative_to(path).parts), []).append((file, is_expected))
        found = [each for each in self._own(path, by_profile, or_default=True) if not self._is_live(each[0])]
        if not (found or by_profile):
            self._show_error(fault_in(path, NotHistory()))
        return [each for file, is_expected in found for each in self.in_file(file, is_expected=is_expected)]

    def _own(self, path: Path, by_profile: dict[str, list[T]], *, or_default: bool) -> list[T]:
        """Take out this profile's files, and note whose are left. A home without this profile may stand for it."""
        found = by_profile.pop(self._profile, None) or (by_profile.pop(DEFAULT_PROFILE, []) if or_default else [])
        if by_profile:
            self.other_profiles[path] = set(by_profile)
        return found

    def _is_live(self, path: Path) -> bool:
        return os.path.realpath(path) == self._live_database

    def in_home(self, home: Path) -> list[Path]:
        """List the files of the profile whose own folder this is."""
        files = (file for file, _is_expected in self._walk(home, 0, in_home=True, is_home=True))
        return [file for file in files if file.relative_to(home).parts[0] != "profiles" and not self._is_live(file)]

    def _walk(self, folder: Path, depth: int, *, in_home: bool, is_home: bool) -> Iterator[tuple[Path, bool]]:
        """Give each wanted file, and whether it should hold history."""
        try:
            if depth > MOST_FOLDER_LEVELS:
                raise too_deep(MOST_FOLDER_LEVELS)
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except (OSError, BadInput) as error:
            self._show_error(fault_in(folder, error))
            return
        is_home = is_home or any(entry.name in _HOME_MARKS for entry in entries)
        in_home = in_home or is_home
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                is_hidden = entry.name.startswith(".") and entry.name != ".hermes"
                if entry.name in _HOME_FOLDERS if is_home else not is_hidden:
                    yield from self._walk(Path(entry), depth + 1, in_home=in_home, is_home=folder.name == "profiles")
            elif _is_wanted(entry.name, in_home=in_home):
                yield Path(entry), not is_home

    def in_file(self, path: Path, *, is_expected: bool = True) -> list[InputFile]:
        """Give a file as an input, or its members. Its first bytes say what it is."""
        if (real_path := os.path.realpath(path)) in self._seen:
            return []
        self._seen.add(real_path)
        try:
            if not stat.S_ISREG((status := path.stat()).st_mode):
                raise NotHistory(_("It is not a regular file."))
            start = SQLITE_MAGIC
            if not self._is_live(path):  # Closing that file would drop this process's locks on it.
                with path.open("rb") as file:
                    start = file.read(len(start))
            if start.startswith((b"PK", b"\x1f\x8b")):
                return self._in_zip(path) if start.startswith(b"PK") else self._in_tar(path)
            is_database = start == SQLITE_MAGIC or bool(_DATABASE.fullmatch(path.name))
            return [InputFile(path, "", is_database, status.st_size, lambda: path.open("rb"), None, is_expected)]
        except (OSError, BadInput) as error:
            if is_expected or not isinstance(error, NotHistory):
                self._show_error(fault_in(path, error))
            return []

    def _members(
        self,
        path: Path,
        sizes: dict[str, int],
        openers_for: Callable[[dict[str, int]], dict[str, Opener]],
        *,
        or_default: bool,
    ) -> list[InputFile]:
        """Choose among a packed file's members. `openers_for` is given the sizes of the chosen and of their WALs."""
        names = self._own(path, _members_by_profile(sizes), or_default=or_default)
        wanted = {each for name in names for each in (name, f"{name}-wal")}
        chosen = {name: size for name, size in sizes.items() if name in wanted}
        require_plausible_size(sum(chosen.values()), path.stat().st_size)
        openers = openers_for(chosen)
        files = (
            InputFile(path, name.replace("\\", "/"), False, sizes[name], openers[name], openers.get(f"{name}-wal"))
            for name in names
        )
        return [file._replace(is_database=bool(_DATABASE.fullmatch(file.name))) for file in files]

    def _in_zip(self, path: Path) -> list[InputFile]:
        """Read the zip of `hermes backup`. `zipfile` gives no more than a member's stated size."""
        try:
            archive = self._cleanup.enter_context(zipfile.ZipFile(path))
        except (*ZIP_ERRORS, ValueError) as error:
            raise cut_short() from error
        sizes = {info.filename: info.file_size for info in archive.infolist() if not info.is_dir()}
        return self._members(
            path,
            sizes,
            lambda chosen: {name: partial(_open_member, archive, name) for name in chosen},
            or_default=False,
        )

    def _in_tar(self, path: Path) -> list[InputFile]:
        """Read the `.tar.gz` of `hermes profile export`, whose one profile goes into the one that the user chose."""
        members, size, packed_size = dict[str, tarfile.TarInfo](), 0, path.stat().st_size

        def unpacked(chosen: dict[str, int]) -> dict[str, Opener]:
            """Unpack them in order and only once, since going back means unpacking from the start."""
            folder = self._cleanup.enter_context(room_to_unpack(sum(chosen.values())))
            return {
                name: partial(FileIO, unpack(partial(tar.extractfile, members[name]), folder / str(number)))  # type: ignore[arg-type]
                for number, name in enumerate(chosen)
            }

        try:
            with _InPieces(path) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
                for info in tar:
                    require_plausible_size(size := size + info.size + tarfile.BLOCKSIZE, packed_size)
                    members |= {info.name: info} if info.isfile() else {}
                found = self._members(
                    path, {name: info.size for name, info in members.items()}, unpacked, or_default=True
                )
                stream.seek(_LARGEST_READ, 1)  # The checksum is at the end.
                return found
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
            raise BadInput(_("It is damaged or cut short, or is no .tar.gz.")) from error

    def close(self) -> None:
        self._cleanup.close()
