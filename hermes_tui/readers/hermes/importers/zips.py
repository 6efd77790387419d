"""The history in the zip of `hermes backup` or the `.tar.gz` of `hermes profile export`. No other member is opened."""

import gzip
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from io import FileIO
from itertools import takewhile
from pathlib import Path
from typing import IO

from hermes_tui.readers.hermes.importers import sources
from hermes_tui.readers.hermes.importers.databases import room_to_unpack, unpack
from hermes_tui.readers.hermes.importers.names import (
    DATABASE,
    DEFAULT_PROFILE,
    HOME_FOLDERS,
    HOME_MARKS,
    is_wanted,
    profile_of,
)
from hermes_tui.readers.hermes.importers.sources import BadInput, InputFile, NotHistory, Opener
from hermes_tui.text.i18n import _

_ENCRYPTED = 1
_LARGEST_READ = 2**24


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BadInput(_("It is damaged or cut short.")) from error


def _history_members(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Give each with its profile. The home may be wrapped in folders."""
    members = [(name.replace("\\", "/").split("/"), name) for name in names if not name.startswith("__MACOSX/")]
    levels = map(set, zip(*(parts[:-1] for parts, _name in members), strict=False))
    depth = len(list(takewhile(lambda names: len(names) == 1 and not names & HOME_FOLDERS, levels)))
    is_home = any(parts[depth] in HOME_MARKS for parts, _name in members)
    for (*folders, name), member in members:
        in_root = folders[depth:]
        in_profile = in_root[2:] if in_root[:1] == ["profiles"] else in_root
        is_stray = in_profile[0] not in HOME_FOLDERS if in_profile else name.lower().endswith(".jsonl")
        if is_wanted(name, in_home=True) and not (is_stray and (is_home or in_profile != in_root)):
            yield profile_of(folders), member


def require_believable(size: int, packed_size: int) -> None:
    """Refuse what unpacks to too much."""
    if size > sources.MOST_UNPACKED_BYTES:
        raise BadInput(_("Its history unpacks to more than {n} GB.").format(n=sources.MOST_UNPACKED_BYTES >> 30))
    if size > max(sources.MOST_RECORD_CHARACTERS, packed_size * sources.MOST_PACKING_RATIO):
        raise BadInput(_("It unpacks to more than {n} times its size.").format(n=sources.MOST_PACKING_RATIO))


def _open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.filename.lower().endswith(".zip"):
        raise BadInput(_("A zip inside a zip is not opened. Unpack it first."))
    # Other methods unpack a piece of any size at once.
    if info.flag_bits & _ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadInput(_("It is encrypted, or packed in an unusual way. Unpack it first."))
    return archive.open(info)


def _input(path: Path, member: str, size: int, opener: Opener, wal_opener: Opener | None) -> InputFile:
    file = InputFile(path, member.replace("\\", "/"), "text", size, opener, wal_opener)
    return file._replace(kind="database") if DATABASE.fullmatch(file.name) else file


def zip_inputs(archive: zipfile.ZipFile, path: Path, profile: str) -> tuple[list[InputFile], set[str]]:
    """Give this profile's history, and the names of the other profiles that have some."""
    by_name = {info.filename: info for info in archive.infolist() if not info.is_dir()}
    if not (members := list(_history_members(by_name))):
        raise NotHistory(_("It holds no Hermes history."))
    wals = {by_name[name]: by_name.get(f"{name}-wal") for owner, name in members if owner == profile}
    # `zipfile` reads no more than a member's stated size.
    require_believable(sum(info.file_size for info in (*wals, *wals.values()) if info), path.stat().st_size)
    opener = {info: partial(_open_member, archive, info) for info in by_name.values()}
    found = [
        _input(path, info.filename, info.file_size, opener[info], opener[wal] if wal else None)
        for info, wal in wals.items()
    ]
    return found, {owner for owner, _name in members} - {profile}


class _InPieces(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _LARGEST_READ:  # `tarfile` reads a header of any stated size at once.
            raise tarfile.ReadError
        return super().read(size)


def _unpacked_tar(
    tar: tarfile.TarFile, path: Path, profile: str, cleanup: ExitStack
) -> tuple[list[InputFile], set[str]]:
    by_name, packed_size, size = dict[str, tarfile.TarInfo](), path.stat().st_size, 0
    for info in tar:
        require_believable(size := size + info.size + tarfile.BLOCKSIZE, packed_size)
        by_name |= {info.name: info} if info.isfile() else {}
    if not (members := list(_history_members(by_name))):
        raise NotHistory(_("It holds no Hermes history."))
    # An export holds one profile, which goes into the one that the user has chosen.
    profile = profile if any(owner == profile for owner, _name in members) else DEFAULT_PROFILE
    names = [name for owner, name in members if owner == profile]
    wanted = {each for name in names for each in (name, f"{name}-wal")}
    chosen = [info for name, info in by_name.items() if name in wanted]
    # In order and only once, since going back means unpacking from the start.
    folder = cleanup.enter_context(room_to_unpack(sum(info.size for info in chosen)))
    openers: dict[str, Opener] = {}
    for number, info in enumerate(chosen):
        unpack(partial(tar.extractfile, info), copy := folder / str(number))  # type: ignore[arg-type]
        openers[info.name] = partial(FileIO, copy)
    found = [_input(path, name, by_name[name].size, openers[name], openers.get(f"{name}-wal")) for name in names]
    return found, {owner for owner, _name in members} - {profile}


def tar_inputs(path: Path, profile: str, cleanup: ExitStack) -> tuple[list[InputFile], set[str]]:
    """Do the same for a `.tar.gz`. Its history is unpacked under names of ours, until `cleanup` is closed."""
    try:
        with _InPieces(path) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            found = _unpacked_tar(tar, path, profile, cleanup)
            stream.seek(_LARGEST_READ, 1)  # The checksum is at the end.
            return found
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise BadInput(_("It is damaged or cut short, or is no .tar.gz.")) from error
