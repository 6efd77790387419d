"""The pictures that messages name in Hermes' folders, which Hermes empties by itself."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from hermes_tui.keep.file import KeptCopy
from hermes_tui.model import cells
from hermes_tui.system.folders import make_private_file, make_private_folder
from hermes_tui.system.log import handled, tolerating

_FOLDERS = ("cache", "image_cache", "images", "browser_screenshots")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".bmp", ".heic")
_FILE_NAME = re.compile(
    rb"[/\\]([^/\\\n\"]{1,200}?\.(?:%b))\b" % "|".join(each[1:] for each in _SUFFIXES).encode(), re.I
)
_KEPT_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]{3,4}")


def _copy_whole(source: Path, target: Path) -> None:
    unfinished = make_private_file(target.with_name(f"{target.name}.part"))
    shutil.copyfile(source, unfinished)
    with unfinished.open("r+b") as written:
        os.fsync(written.fileno())
    os.replace(unfinished, target)


class Pictures:
    """Only files that were found by listing are opened, never a path that a message chose."""

    def __init__(self, copy: KeptCopy) -> None:
        self._copy = copy
        self._home = copy.union.path.parent
        self._folder = copy.union.kept_path.with_name("pictures")

    @cached_property
    def _in_hermes(self) -> dict[bytes, list[Path]]:
        found: dict[bytes, list[Path]] = {}
        for folder, _folders, names in (step for name in _FOLDERS for step in os.walk(self._home / name)):
            for path in (Path(folder, name) for name in names if name.lower().endswith(_SUFFIXES)):
                if path.is_file() and not path.is_symlink():
                    found.setdefault(os.fsencode(path.name), []).append(path)
        return found

    def keep(self, session_ids: Sequence[str]) -> None:
        """Those named by these sessions' rows in the copy."""
        if not session_ids or not self._in_hermes:
            return
        owned, values = cells.among("session_id", session_ids)
        known = set(self._copy.query(f"SELECT session_id, path FROM kept_pictures WHERE {owned}", values))
        suffixes = {name[name.rindex(b".") :] for name in self._in_hermes}
        mentions = " OR ".join(["instr(CAST(content AS BLOB), ?)"] * len(suffixes))
        sql = f"SELECT session_id, CAST(content AS BLOB) FROM main.messages WHERE {owned} AND ({mentions})"
        rows = self._copy.connection.execute(sql, [*values, *suffixes])
        for owner, name in {(owner, name) for owner, content in rows for name in _FILE_NAME.findall(content)}:
            for path in self._in_hermes.get(name, ()):
                relative = path.relative_to(self._home).as_posix()
                if (owner, relative) not in known and (file := self._store(path)):
                    self._copy.put("kept_pictures", {"session_id": owner, "path": relative, "file": file})

    def _store(self, path: Path) -> str | None:
        """Under a name that its bytes decide, so that it is stored once."""
        try:
            with path.open("rb") as picture:
                name = hashlib.file_digest(picture, "sha256").hexdigest() + path.suffix.lower()
            if not (self._folder / name).exists():
                _copy_whole(path, self._folder / name)
        except (FileNotFoundError, PermissionError) as error:
            handled(error)
            return None
        return name

    def put_back(self, session_ids: Sequence[str]) -> None:
        """Where Hermes had them, unless something is there."""
        owned, values = cells.among("session_id", session_ids)
        for relative, name in self._copy.query(f"SELECT path, file FROM kept_pictures WHERE {owned}", values):
            parts, target = Path(relative).parts, self._home / relative
            is_ours = _KEPT_NAME.fullmatch(name) and parts[0] in _FOLDERS and ".." not in parts
            if is_ours and not os.path.lexists(target) and (self._folder / name).exists():
                make_private_folder(target.parent)
                _copy_whole(self._folder / name, target)

    def drop_unused(self) -> None:
        used = {name for (name,) in self._copy.query("SELECT file FROM kept_pictures")}
        with tolerating(FileNotFoundError):
            for path in self._folder.iterdir():
                if path.name not in used:
                    path.unlink()
