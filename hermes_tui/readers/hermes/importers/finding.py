"""Finding the files that hold a profile's history: in a folder, a zip or a `.tar.gz`. No other file is opened."""

import gzip
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from io import FileIO
from itertools import pairwise, takewhile
from pathlib import Path
from typing import IO, TypeVar

from hermes_tui.readers.hermes.importers import inputs
from hermes_tui.readers.hermes.importers.inputs import (
    BadInput,
    InputFile,
    NotHistory,
    Opener,
    ShowError,
    fault_in,
    room_to_unpack,
    unpack,
)
from hermes_tui.text.i18n import _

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
            if depth > inputs.MOST_FOLDER_LEVELS:
                raise inputs.too_deep(inputs.MOST_FOLDER_LEVELS)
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
            start = inputs.SQLITE_MAGIC
            if not self._is_live(path):  # Closing that file would drop this process's locks on it.
                with path.open("rb") as file:
                    start = file.read(len(start))
            if start.startswith((b"PK", b"\x1f\x8b")):
                return self._in_zip(path) if start.startswith(b"PK") else self._in_tar(path)
            is_database = start == inputs.SQLITE_MAGIC or bool(_DATABASE.fullmatch(path.name))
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
        inputs.require_believable(sum(chosen.values()), path.stat().st_size)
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
        except (*inputs.ZIP_ERRORS, ValueError) as error:
            raise inputs.cut_short() from error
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
                    inputs.require_believable(size := size + info.size + tarfile.BLOCKSIZE, packed_size)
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
