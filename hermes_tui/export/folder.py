"""A folder of exports, which can be kept as a mirror."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.whole import Confirm
from hermes_tui.errors import UserError
from hermes_tui.export.document import Document, Selection
from hermes_tui.export.exporter import Exporter, rendering
from hermes_tui.export.files import digest_of, file_stem, staged, write_atomically
from hermes_tui.export.links import read_note, relinked, with_links
from hermes_tui.export.manifest import Manifest, MirroredFile
from hermes_tui.export.options import ExportOptions
from hermes_tui.history.redact import Redactor
from hermes_tui.system.folders import cannot_write, make_private_folder
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _

_AGAIN = "again"
"""In place of a rendering: the next run has to look at this file, though its inputs are the same."""


class Exists(UserError):
    """A file that is not ours to replace is in the way."""


class ExportedFile(NamedTuple):
    path: Path
    written: bool


def _name_id(selection: Selection, *, redact: bool) -> str:
    """What tells this export from the others in a folder."""
    name = selection.chain[0]
    if redact and Redactor().text(name) != name:
        name = hashlib.sha256(name.encode()).hexdigest()[:16]
    name += "-part" if selection.part else ""
    return name + ("-{}-{}".format(*selection.message_range) if selection.message_range else "")


def _parent_key(selection: Selection, options: ExportOptions) -> str:
    """The note of the conversation that this one was branched or reset from."""
    lineage = selection.family.lineage
    parent = lineage.parents.get(selection.chain[0])
    if not parent or not selection.is_whole or options.format != "md":
        return ""
    return _name_id(Selection(selection.family.at(lineage.root_of(parent))), redact=options.redact) + ".md"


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
        self._manifest = Manifest(path if mirror else None)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise cannot_write(self._path, error) from error

    def export(self, exporter: Exporter, selection: Selection, confirm: Confirm) -> ExportedFile:
        options = exporter.options
        name_id = _name_id(selection, redact=options.redact)
        key = f"{name_id}.{options.format}"
        earlier = self._manifest.files.get(key) or MirroredFile()
        wanted = earlier._replace(
            inputs=exporter.inputs(selection) if self._mirror else "",
            rendering=rendering(),
            redacted=options.redact,
            # Hermes clears the parent's id when it prunes the parent, whose note stays.
            parent=_parent_key(selection, options) or earlier.parent,
        )
        with self._writing():
            make_private_folder(self._path)
            if earlier.name and (self._path / earlier.name).exists() and not options.force:
                if wanted == earlier:
                    return ExportedFile(self._path / earlier.name, written=False)
                if not self._is_ours(key):
                    return self._leave_edited(key, wanted, exporter, selection, confirm)
            document = exporter.document(selection)
            name = f"{file_stem(document.title(), name_id)}.{options.format}"
            if earlier.name not in ("", name) and self._must_keep_name(key, document):
                return self._write(key, wanted._replace(rendering=_AGAIN), exporter, document, confirm)
            return self._write(key, wanted._replace(name=name), exporter, document, confirm)

    def _is_ours(self, key: str) -> bool:
        """Its links may be newer than its record, if a run was killed between the two."""
        file = self._manifest.files[key]
        digest, links = read_note(self._path / file.name)
        return digest == file.digest and links in ("", file.links, self._manifest.links(key, file))

    def _must_keep_name(self, key: str, document: Document) -> bool:
        """We do not touch an edited note, so its links survive only if their targets keep their names."""
        if document.options.force or document.title_may_be_secret():
            return False
        return any(
            (self._path / self._manifest.files[other].name).exists() and not self._is_ours(other)
            for other in self._manifest.linking_to(key)
        )

    def _leave_edited(
        self, key: str, wanted: MirroredFile, exporter: Exporter, selection: Selection, confirm: Confirm
    ) -> ExportedFile:
        """That is a failure only if the note lacks something: a new look is no reason to give up one's edits."""
        earlier, path = self._manifest.files[key], self._path / wanted.name
        is_current = earlier.inputs == wanted.inputs
        if not earlier.rendering and earlier.inputs == exporter.first_release_inputs(selection):
            is_current = not (wanted.redacted and exporter.leaks(path.read_text(encoding="utf-8", errors="replace")))
        if not is_current:
            digest = hashlib.sha256()
            for chunk in exporter.chunks(exporter.document(selection), lambda name, _data: f"{path.stem}_files/{name}"):
                digest.update(chunk.encode())
            confirm()
            if digest.hexdigest() != earlier.digest:
                message = _("{path} was edited, and its conversation has changed. Use --force to replace it.")
                raise Exists(message.format(path=path))
        # Should the edit be undone, the note is brought up to date.
        self._manifest.record(key, wanted._replace(rendering=_AGAIN))
        return ExportedFile(path, written=False)

    def _write(
        self, key: str, wanted: MirroredFile, exporter: Exporter, document: Document, confirm: Confirm
    ) -> ExportedFile:
        options, target, earlier = exporter.options, self._path / wanted.name, self._manifest.files.get(key)
        if os.path.lexists(target) and not (options.force or self._mirror):
            raise self._in_the_way(target)
        images, links = f"{target.stem}_files", self._manifest.links(key, wanted)
        chunks = exporter.chunks(document, lambda name, data: self._save_image(images, name, data, options))
        with staged(self._path, with_links((chunk.encode() for chunk in chunks), links)) as temporary:
            confirm()
            # Asked again, since the note may have been edited while this one was rendered.
            old = self._path / earlier.name if earlier and (options.force or self._is_ours(key)) else None
            (digest, _links), (found_digest, found_links) = read_note(temporary), read_note(target)
            unchanged = (found_digest, found_links) == (digest, links)
            if not unchanged:
                is_replaceable = options.force or target == old or (found_digest == digest and not earlier)
                if os.path.lexists(target) and not is_replaceable:
                    raise self._in_the_way(target)
                temporary.replace(target)
        if old and old.is_file() and not old.samefile(target):  # The conversation was renamed.
            old.unlink()
            _drop_moved_images(old.with_name(f"{old.stem}_files"), self._path / images)
        self._manifest.record(key, wanted._replace(digest=digest or "", links=links))
        return ExportedFile(target, written=not unchanged)

    def relink(self) -> list[Path]:
        """Mend the links of notes whose relatives came or were renamed, also of those that no longer match."""
        mended = []
        for key, file in list(self._manifest.files.items()):
            path, links = self._path / file.name, self._manifest.links(key, file)
            if links != file.links and self._is_ours(key):
                with self._writing():
                    with staged(self._path, relinked(path, links)) as temporary:
                        temporary.replace(path)
                    self._manifest.record(key, file._replace(links=links))
                mended.append(path)
        return mended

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

    def close(self) -> None:
        self._manifest.close()
