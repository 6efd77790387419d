"""The history in a zip, such as `hermes backup` writes. No other member is ever opened."""

import zipfile
from collections.abc import Collection, Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import IO

from hermes_tui.readers.hermes.importers import sources
from hermes_tui.readers.hermes.importers.names import DATABASE, HOME_FOLDERS, HOME_MARKS, is_wanted, profile_of
from hermes_tui.readers.hermes.importers.sources import BadInput, InputFile, NotHistory
from hermes_tui.text.i18n import _

_ENCRYPTED = 1


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise BadInput(_("It is damaged or cut short.")) from error


def _history_members(archive: zipfile.ZipFile) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    """Each with its profile. A zip that was made by hand may wrap the home in folders."""
    members = [(info.filename.replace("\\", "/").split("/"), info) for info in archive.infolist() if not info.is_dir()]
    members = [(parts, info) for parts, info in members if parts[0] != "__MACOSX"]
    levels = map(set, zip(*(parts[:-1] for parts, _info in members), strict=False))
    depth = len(list(takewhile(lambda names: len(names) == 1 and not names & HOME_FOLDERS, levels)))
    is_home = any(parts[depth] in HOME_MARKS for parts, _info in members)
    for (*folders, name), info in members:
        in_root = folders[depth:]
        in_profile = in_root[2:] if in_root[:1] == ["profiles"] else in_root
        is_stray = in_profile[0] not in HOME_FOLDERS if in_profile else name.lower().endswith(".jsonl")
        if is_wanted(name, in_home=True) and not (is_stray and (is_home or in_profile != in_root)):
            yield profile_of(folders), info


def _require_believable(members: Collection[zipfile.ZipInfo], packed_size: int) -> None:
    """`zipfile` reads no more than a member's stated size."""
    size = sum(info.file_size for info in members)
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


def zip_inputs(archive: zipfile.ZipFile, path: Path, profile: str) -> tuple[list[InputFile], set[str]]:
    """This profile's history, and the names of the other profiles that have some."""
    members = list(_history_members(archive))
    if not members:
        raise NotHistory(_("It holds no Hermes history."))
    by_name = {info.filename: info for info in archive.infolist()}
    wals = {info: by_name.get(f"{info.filename}-wal") for owner, info in members if owner == profile}
    _require_believable([*wals, *filter(None, wals.values())], path.stat().st_size)
    found = []
    for info, wal in wals.items():
        opener, wal_opener = partial(_open_member, archive, info), partial(_open_member, archive, wal) if wal else None
        file = InputFile(path, info.filename.replace("\\", "/"), "text", info.file_size, opener, wal_opener)
        found.append(file._replace(kind="database") if DATABASE.fullmatch(file.name) else file)
    return found, {owner for owner, _info in members} - {profile}
