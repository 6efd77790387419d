"""The pictures that messages name. Agents empty their folders by themselves, so the archive has its own copies."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.reading import Records
from hermes_tui.archive.writing import Writer
from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import AMONG

_STORED_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]{3,4}")


def copy_whole(source: Path, target: Path) -> None:
    """Copy a file so that a crash leaves all of it or nothing."""
    unfinished = make_private_file(target.with_name(f"{target.name}.part"))
    shutil.copyfile(source, unfinished)
    with unfinished.open("r+b") as written:
        os.fsync(written.fileno())
    os.replace(unfinished, target)


def keep_picture(writer: Writer, session_id: str, relative: str, source: Path) -> None:
    """Copy a picture under a name that its bytes decide. `relative` is its path in the profile's folder."""
    key, folder = (writer.profile, session_id, relative), writer.records.file.pictures
    if writer.connection.execute("SELECT 1 FROM pictures WHERE (profile, session, path) = (?, ?, ?)", key).fetchall():
        return
    with suppress_and_log(FileNotFoundError, PermissionError):
        with source.open("rb") as picture:
            name = hashlib.file_digest(picture, "sha256").hexdigest() + source.suffix.lower()
        if not (folder / name).exists():
            copy_whole(source, folder / name)
        writer.connection.execute("INSERT INTO pictures VALUES (?, ?, ?, ?)", (*key, name))


def pictures_of(records: Records, session_ids: Iterable[str]) -> dict[str, Path]:
    """Give our copy of each picture, by its path in the profile's folder."""
    sql = f"SELECT path, file FROM pictures WHERE profile = ? AND session {AMONG}"
    rows = records.file.query(sql, (records.profile, json.dumps([*session_ids])))
    return {relative: records.file.pictures / name for relative, name in rows if _STORED_NAME.fullmatch(name)}


def drop_unused_pictures(file: ArchiveFile) -> None:
    with file.writing(), suppress_and_log(FileNotFoundError):
        used = {name for (name,) in file.query("SELECT file FROM pictures")}
        for path in file.pictures.iterdir():
            if path.name not in used:
                path.unlink()
