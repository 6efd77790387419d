"""Exporting to a stream or into a folder."""

import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from hermes_tui import __version__
from hermes_tui.archive.archive import Archive
from hermes_tui.config.environment import secrets_of
from hermes_tui.config.folders import cannot_write, make_private_folder
from hermes_tui.errors import UserError
from hermes_tui.export.document import Document, Options, Selection
from hermes_tui.export.files import digest_of, file_stem, open_privately, staged, write_atomically
from hermes_tui.export.html_page import html_page
from hermes_tui.export.jsonl import jsonl
from hermes_tui.export.markdown import SaveImage, markdown
from hermes_tui.history.redact import Redactor
from hermes_tui.text.i18n import _

MANIFEST = ".hermes-tui-export"
Change = Literal["written", "unchanged"]


class Exists(UserError):
    """A file that is not ours to replace is in the way."""


class _Record(NamedTuple):
    name: str
    digest: str
    inputs: str


class Exporter:
    def __init__(self, archive: Archive, options: Options) -> None:
        self._archive = archive
        self.options = options
        self.secrets_masked = 0

    def document(self, selection: Selection) -> Document:
        redactor = Redactor(secrets_of(self._archive.profile.folder)) if self.options.redact else None
        document = Document(self._archive, selection, self.options, redactor)
        if redactor:
            document.learn_secrets(redactor)
        return document

    def chunks(self, document: Document, save_image: SaveImage | None = None) -> Iterator[str]:
        if self.options.format == "md":
            yield from markdown(document, save_image)
        else:
            yield from html_page(document) if self.options.format == "html" else jsonl(document)
        self.secrets_masked += document.redactor.count if document.redactor else 0

    def inputs(self, selection: Selection) -> str:
        """A digest of all that an export depends on, so that an unchanged conversation need not be read."""
        family = selection.family
        members = [family.lineage.sessions[key] for key in family.conversation.chain + family.conversation.subagents]
        sample = self._archive.store.messages.fingerprints([member.activity.last_id for member in members])
        tags = self._archive.marks().tags.get(family.conversation.id)
        facts = (__version__, _("You"), time.tzname, self.options._replace(force=False), members, sample, tags)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def _name_id(selection: Selection, *, redact: bool) -> str:
    """What tells this export from the others in a folder."""
    name = selection.chain[0]
    if redact and Redactor().text(name) != name:
        name = hashlib.sha256(name.encode()).hexdigest()[:16]
    name += "-part" if selection.part else ""
    return name + ("-{}-{}".format(*selection.message_range) if selection.message_range else "")


def _drop_moved_images(old: Path, new: Path) -> None:
    with suppress(OSError):
        for image in old.iterdir():
            if (digest := digest_of(image)) and digest == digest_of(new / image.name):
                image.unlink()
        old.rmdir()


class Folder:
    """A folder of exports. As a `mirror` it updates the files that it wrote earlier, unless someone edited them."""

    def __init__(self, exporter: Exporter, path: Path, *, mirror: bool) -> None:
        self._exporter = exporter
        self._path = path
        self._mirror = mirror
        self._records: dict[str, _Record] = {}
        self.changes: Counter[Change] = Counter()
        with suppress(OSError):
            for line in (path / MANIFEST).read_text(encoding="utf-8", errors="replace").splitlines() if mirror else ():
                with suppress(ValueError, TypeError):
                    key, name, digest, inputs = map(str, json.loads(line))
                    self._records[key] = _Record(Path(name).name, digest, inputs)

    def export(self, selection: Selection) -> Path:
        try:
            make_private_folder(self._path)
            return self._export(selection)
        except OSError as error:
            raise cannot_write(self._path, error) from error

    def _export(self, selection: Selection) -> Path:
        options = self._exporter.options
        name_id = _name_id(selection, redact=options.redact)
        key, inputs = f"{name_id}.{options.format}", self._exporter.inputs(selection)
        earlier = self._records.get(key)
        if earlier and earlier.inputs == inputs and not options.force and (self._path / earlier.name).exists():
            self.changes["unchanged"] += 1
            return self._path / earlier.name
        ours = self._path / earlier.name if earlier and digest_of(self._path / earlier.name) == earlier.digest else None
        document = self._exporter.document(selection)
        stem = file_stem(document.title(), name_id)
        target = self._path / f"{stem}.{options.format}"
        if os.path.lexists(target) and not (options.force or self._mirror):
            raise self._in_the_way(target)
        chunks = self._exporter.chunks(document, lambda name, data: self._save_image(f"{stem}_files", name, data))
        with staged(self._path, (chunk.encode() for chunk in chunks)) as (temporary, digest):
            unchanged = digest_of(target) == digest
            if not unchanged:
                if os.path.lexists(target) and target != ours and not options.force:
                    raise self._in_the_way(target)
                temporary.replace(target)
        if ours and ours != target and not ours.samefile(target):  # The conversation was renamed.
            ours.unlink()
            _drop_moved_images(ours.with_name(f"{ours.stem}_files"), self._path / f"{stem}_files")
        self.changes["unchanged" if unchanged else "written"] += 1
        if self._mirror:
            self._note(key, _Record(target.name, digest, inputs))
        return target

    @staticmethod
    def _in_the_way(path: Path) -> Exists:
        return Exists(_("{path} exists already. Use --force to replace it.").format(path=path))

    def _save_image(self, folder: str, name: str, data: bytes) -> str:
        path = make_private_folder(self._path / folder) / name
        if digest_of(path) != hashlib.sha256(data).hexdigest():
            if os.path.lexists(path) and not self._exporter.options.force:
                raise self._in_the_way(path)
            write_atomically(path, data)
        return f"{folder}/{name}"

    def _note(self, key: str, record: _Record) -> None:
        """Appended at once, so that an interrupted export still knows its files. `close` drops outdated lines."""
        self._records[key] = record
        with open(self._path / MANIFEST, "a", encoding="utf-8", opener=open_privately) as file:
            file.write(json.dumps([key, *record]) + "\n")

    def summary(self) -> str:
        message = _("{written} written, {unchanged} unchanged, in {path}")
        return message.format(written=self.changes["written"], unchanged=self.changes["unchanged"], path=self._path)

    def close(self) -> None:
        if self._mirror and self.changes["written"]:
            lines = "".join(json.dumps([key, *record]) + "\n" for key, record in self._records.items())
            with suppress(OSError):
                write_atomically(self._path / MANIFEST, lines.encode())
