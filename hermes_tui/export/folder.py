"""A folder of exports, which can be kept as a mirror."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from hermes_tui.errors import UserError
from hermes_tui.export.document import Selection
from hermes_tui.export.exporter import Exporter
from hermes_tui.export.files import digest_of, file_stem, open_privately, staged, write_atomically
from hermes_tui.export.options import ExportOptions
from hermes_tui.history.redact import Redactor
from hermes_tui.system.folders import cannot_write, make_private_folder
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _

MANIFEST = ".hermes-tui-export"


class Exists(UserError):
    """A file that is not ours to replace is in the way."""


class ExportedFile(NamedTuple):
    path: Path
    written: bool


class _MirrorRecord(NamedTuple):
    name: str
    digest: str
    inputs: str


def _name_id(selection: Selection, *, redact: bool) -> str:
    """What tells this export from the others in a folder."""
    name = selection.chain[0]
    if redact and Redactor().text(name) != name:
        name = hashlib.sha256(name.encode()).hexdigest()[:16]
    name += "-part" if selection.part else ""
    return name + ("-{}-{}".format(*selection.message_range) if selection.message_range else "")


def _drop_moved_images(old: Path, new: Path) -> None:
    with tolerating(OSError):
        for image in old.iterdir():
            if (digest := digest_of(image)) and digest == digest_of(new / image.name):
                image.unlink()
        old.rmdir()


class Folder:
    """A folder of exports. As a `mirror` it updates the files that it wrote earlier, unless someone edited them."""

    def __init__(self, path: Path, *, mirror: bool) -> None:
        self._path = path
        self._mirror = mirror
        self._records: dict[str, _MirrorRecord] = {}
        self._has_new_records = False
        with tolerating(OSError):
            for line in (path / MANIFEST).read_text(encoding="utf-8", errors="replace").splitlines() if mirror else ():
                with tolerating(ValueError, TypeError):
                    key, name, digest, inputs = map(str, json.loads(line))
                    self._records[key] = _MirrorRecord(Path(name).name, digest, inputs)

    def export(self, exporter: Exporter, selection: Selection) -> ExportedFile:
        try:
            make_private_folder(self._path)
            return self._export(exporter, selection)
        except OSError as error:
            raise cannot_write(self._path, error) from error

    def _export(self, exporter: Exporter, selection: Selection) -> ExportedFile:
        options = exporter.options
        name_id = _name_id(selection, redact=options.redact)
        key, inputs = f"{name_id}.{options.format}", exporter.inputs(selection)
        earlier = self._records.get(key)
        if earlier and earlier.inputs == inputs and not options.force and (self._path / earlier.name).exists():
            return ExportedFile(self._path / earlier.name, written=False)
        ours = self._path / earlier.name if earlier and digest_of(self._path / earlier.name) == earlier.digest else None
        document = exporter.document(selection)
        stem = file_stem(document.title(), name_id)
        target = self._path / f"{stem}.{options.format}"
        if os.path.lexists(target) and not (options.force or self._mirror):
            raise self._in_the_way(target)
        chunks = exporter.chunks(document, lambda name, data: self._save_image(f"{stem}_files", name, data, options))
        with staged(self._path, (chunk.encode() for chunk in chunks)) as (temporary, digest):
            unchanged = digest_of(target) == digest
            if not unchanged:
                if os.path.lexists(target) and target != ours and not options.force:
                    raise self._in_the_way(target)
                temporary.replace(target)
        if ours and ours != target and not ours.samefile(target):  # The conversation was renamed.
            ours.unlink()
            _drop_moved_images(ours.with_name(f"{ours.stem}_files"), self._path / f"{stem}_files")
        if self._mirror:
            self._note(key, _MirrorRecord(target.name, digest, inputs))
        return ExportedFile(target, written=not unchanged)

    @staticmethod
    def _in_the_way(path: Path) -> Exists:
        return Exists(_("{path} exists already. Use --force to replace it.").format(path=path))

    def _save_image(self, folder: str, name: str, data: bytes, options: ExportOptions) -> str:
        path = make_private_folder(self._path / folder) / name
        if digest_of(path) != hashlib.sha256(data).hexdigest():
            if os.path.lexists(path) and not options.force:
                raise self._in_the_way(path)
            write_atomically(path, data)
        return f"{folder}/{name}"

    def _note(self, key: str, record: _MirrorRecord) -> None:
        """Appended at once, so that an interrupted export still knows its files. `close` drops outdated lines."""
        self._records[key], self._has_new_records = record, True
        with open(self._path / MANIFEST, "a", encoding="utf-8", opener=open_privately) as file:
            file.write(json.dumps([key, *record]) + "\n")

    def close(self) -> None:
        if self._has_new_records:
            lines = "".join(json.dumps([key, *record]) + "\n" for key, record in self._records.items())
            with tolerating(OSError):
                write_atomically(self._path / MANIFEST, lines.encode())
