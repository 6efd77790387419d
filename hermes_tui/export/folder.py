"""Writing exports into a folder. As a mirror, it also updates and renames its earlier files, and mends their links."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hermes_tui.errors import UserError
from hermes_tui.export.document import Document, ExportOptions, Selection
from hermes_tui.export.exporter import FORMATS, Exporter, rendering
from hermes_tui.export.files import TEMPORARY, digest_of, file_stem, staged
from hermes_tui.export.manifest import MANIFEST, Manifest, MirroredFile, read_note, relinked, with_links
from hermes_tui.secrets.finder import find
from hermes_tui.system.folders import cannot_write, make_private_folder
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import ProcessLock
from hermes_tui.text.i18n import _

AGAIN = "again"
"""In place of a rendering: the next run has to look at this file, though its inputs are the same."""
_LOCK_SECONDS = 3600


class ReadInPart(UserError):
    """Damage to the database has cost a conversation some of its rows."""


class Exists(UserError):
    """A file that is not ours to replace is in the way."""


class ExportedFile(NamedTuple):
    path: Path
    written: bool


def name_of_session(session_id: str) -> str:
    """Return the id for a file's name, or its hash if it looks like a secret."""
    return hashlib.sha256(session_id.encode()).hexdigest()[:16] if find(session_id) else session_id


def _name_id(selection: Selection) -> str:
    """Return what tells this export from the others in a folder."""
    name = name_of_session(selection.chain[0])
    name += "-part" if selection.part else ""
    return name + ("-{}-{}".format(*selection.message_range) if selection.message_range else "")


def _parent_key(selection: Selection, options: ExportOptions) -> str:
    """Return the key of the note of the conversation that this one was branched or reset from."""
    lineage = selection.family.lineage
    parent = lineage.parents.get(selection.chain[0])
    if not parent or not selection.is_whole or options.format != "md":
        return ""
    return _name_id(Selection(selection.family.at(lineage.root_of(parent)))) + ".md"


def pictures_of(note: Path) -> Path:
    return note.with_name(f"{note.stem}_files")


def _drop_moved_images(old: Path, new: Path) -> None:
    with suppress_and_log(OSError):
        for image in old.iterdir():
            if (digest := digest_of(image)) and digest == digest_of(new / image.name):
                image.unlink()
        old.rmdir()


class Folder:
    """A folder of exports. As a `mirror` it updates the files that it wrote earlier, unless someone edited them."""

    def __init__(self, path: Path, *, mirror: bool, on_wait: Callable[[], None]) -> None:
        """Waits for any other run that writes to this mirror, and finishes what a killed one left."""
        self.path = path
        self._mirror = mirror
        self._lock = ProcessLock(path / f"{MANIFEST}.lock")
        self.visited: set[str] = set()
        self.notices: list[str] = []
        try:
            with self.writing():
                if mirror or (path / MANIFEST).exists():
                    self._acquire(on_wait)
                self.manifest = Manifest(path if mirror else None)
                if mirror:
                    self._recover()
        except BaseException:
            self._lock.release()
            raise

    def _acquire(self, on_wait: Callable[[], None]) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        try:
            while not self._lock.acquire(wait=0.2):
                on_wait()
                if time.monotonic() > deadline:
                    raise UserError(_("Another export is still writing to {path}.").format(path=self.path))
        except sqlite3.Error as error:
            raise OSError(0, str(error)) from error

    def _recover(self) -> None:
        """Remove a killed run's temporary files, and record the files that it had put in place."""
        for scrap in self.path.glob(TEMPORARY):
            scrap.unlink(missing_ok=True)
        for key, file in list(self.manifest.announced.items()):
            if read_note(self.path / file.name) == (file.digest, file.links):
                self._finish(key, file)
        self.manifest.announced.clear()

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def with_masking_choice(self, options: ExportOptions) -> ExportOptions:
        """Remember a choice of masking, or take the one that was made for this format before."""
        if options.redact is None:
            return options._replace(redact=self.manifest.masking.get(options.format))
        with self.writing():
            self.manifest.choose_masking(options.format, options.redact)
        return options

    def export(self, exporter: Exporter, selection: Selection) -> ExportedFile:
        """Write a conversation's file, unless a mirror has it already or the user has edited it."""
        options, name_id = exporter.options, _name_id(selection)
        key = f"{name_id}.{options.format}"
        self.visited.add(key)
        earlier = self.manifest.files.get(key) or MirroredFile()
        rows, is_whole = exporter.soundness(selection, earlier.rows)
        wanted = earlier._replace(
            inputs=exporter.inputs(selection) if self._mirror else "",
            rendering=rendering(),
            redacted=options.masks,
            rows=rows,
            profile=exporter.profile,
            # Hermes clears the parent's id when it prunes the parent, whose note stays.
            parent=_parent_key(selection, options) or earlier.parent,
        )
        with self.writing():
            make_private_folder(self.path)
            if not is_whole:
                raise self._salvage(key, wanted, exporter, selection)
            if earlier.name and (self.path / earlier.name).exists() and not options.force:
                if owner := exporter.other_profiles.get(earlier.profile):
                    message = _("{path} is from the profile “{name}”. Export each profile to a folder of its own.")
                    raise Exists(message.format(path=self.path / earlier.name, name=owner))
                if wanted == earlier:
                    return ExportedFile(self.path / earlier.name, written=False)
                if not self.is_ours(key):
                    return self._leave_edited(key, wanted, exporter, selection)
            document = exporter.document(selection)
            name = f"{file_stem(document.file_title(), name_id)}.{options.format}"
            if earlier.name not in ("", name) and self._must_keep_name(key, document):
                return self._write(key, wanted._replace(rendering=AGAIN), exporter, document)
            return self._write(key, wanted._replace(name=name), exporter, document)

    def _salvage(self, key: str, wanted: MirroredFile, exporter: Exporter, selection: Selection) -> ReadInPart:
        """Write what could be read, but never over a file, which may hold the rest."""
        document = exporter.document(selection)
        name = f"{file_stem(document.file_title(), _name_id(selection))}.{exporter.options.format}"
        for path in (self.path / each for each in (wanted.name, name) if each):
            if path.exists():
                return ReadInPart(_("{path} stays as it was: its conversation is damaged.").format(path=path))
        file = self._write(key, wanted._replace(name=name), exporter, document)
        return ReadInPart(_("{path} holds only a part of its conversation, which is damaged.").format(path=file.path))

    def is_ours(self, key: str) -> bool:
        """Whether the file is as we wrote it."""
        file = self.manifest.files[key]
        digest, links = read_note(self.path / file.name)
        return digest == file.digest and links in ("", file.links)

    def _must_keep_name(self, key: str, document: Document) -> bool:
        """Whether an edited note links to this one. We do not touch that note, so a new name would break its link."""
        if document.options.force or document.title_may_be_secret():
            return False
        return any(
            (self.path / self.manifest.files[other].name).exists() and not self.is_ours(other)
            for other in self.manifest.linking_to(key)
        )

    def _leave_edited(self, key: str, wanted: MirroredFile, exporter: Exporter, selection: Selection) -> ExportedFile:
        """Leave an edited note as it is. That is a failure only if its conversation has changed, not just its look."""
        earlier, path = self.manifest.files[key], self.path / wanted.name
        accepted, redacted = earlier.accepted, earlier.redacted
        if earlier.inputs != wanted.inputs:
            document, digest = exporter.document(selection), hashlib.sha256()
            for chunk in FORMATS[exporter.options.format](document, lambda name, _data: f"{path.stem}_files/{name}"):
                digest.update(chunk.encode())
            accepted = digest.hexdigest()
            if not earlier.inputs:
                self.warn_of_edit(path)
                # Masked notes may link to it, if its name is clean.
                redacted = wanted.redacted and path.stem == file_stem(document.file_title(), _name_id(selection))
            elif accepted not in (earlier.digest, earlier.accepted):
                message = _("{path} was edited, and its conversation has changed. Use --force to replace it.")
                raise Exists(message.format(path=path))
        # Should the edit be undone, the note is brought up to date.
        self.manifest.record(key, wanted._replace(rendering=AGAIN, accepted=accepted, redacted=redacted))
        return ExportedFile(path, written=False)

    def warn_of_edit(self, path: Path) -> None:
        message = _("{path} was edited, so it stays as it is: it may hold secrets, and lack later messages.")
        self.notices.append(message.format(path=path))

    def _write(self, key: str, wanted: MirroredFile, exporter: Exporter, document: Document) -> ExportedFile:
        options, target, earlier = exporter.options, self.path / wanted.name, self.manifest.files.get(key)
        if os.path.lexists(target) and not (options.force or self._mirror):
            raise self._in_the_way(target)
        images, links = f"{target.stem}_files", self.manifest.links(key, wanted)
        chunks = exporter.chunks(document, lambda name, data: self.save_image(images, name, data, force=options.force))
        with staged(self.path, with_links((chunk.encode() for chunk in chunks), links)) as temporary:
            # Asked again, since the note may have been edited while this one was rendered.
            old = self.path / earlier.name if earlier and (options.force or self.is_ours(key)) else None
            (digest, _links), (found_digest, found_links) = read_note(temporary), read_note(target)
            unchanged = (found_digest, found_links) == (digest, links)
            is_replaceable = options.force or target == old or (found_digest == digest and not earlier)
            if not unchanged and os.path.lexists(target) and not is_replaceable:
                raise self._in_the_way(target)
            file = wanted._replace(digest=digest or "", links=links, accepted="")
            self.put(key, file, None if unchanged else temporary, force=options.force)
        return ExportedFile(target, written=not unchanged)

    def put(self, key: str, file: MirroredFile, temporary: Path | None, *, force: bool = False) -> None:
        """Put a file in place and record it, such that a kill at any point leaves nothing that looks like an edit."""
        self.manifest.announce(key, file)
        if temporary:
            temporary.replace(self.path / file.name)
        self._finish(key, file, force=force)

    def _finish(self, key: str, file: MirroredFile, *, force: bool = False) -> None:
        earlier, new = self.manifest.files.get(key), self.path / file.name
        if earlier and earlier.name != file.name:  # The conversation was renamed.
            old = self.path / earlier.name
            if old.is_file() and not old.samefile(new) and (force or self.is_ours(key)):
                old.unlink()
            if not old.exists():
                _drop_moved_images(pictures_of(old), pictures_of(new))
        self.manifest.record(key, file)

    def relink(self) -> list[Path]:
        """Mend the links of notes whose relatives came or were renamed, also of those that no longer match."""
        mended = []
        for key, file in list(self.manifest.files.items()):
            path, links = self.path / file.name, self.manifest.links(key, file)
            if links != file.links and self.is_ours(key):
                with self.writing(), staged(self.path, relinked(path, links)) as temporary:
                    self.put(key, file._replace(links=links), temporary)
                mended.append(path)
        return mended

    @staticmethod
    def _in_the_way(path: Path) -> Exists:
        return Exists(_("{path} exists already. Use --force to replace it.").format(path=path))

    def save_image(self, folder: str, name: str, data: bytes, *, force: bool) -> str:
        path = make_private_folder(self.path / folder) / name
        if digest_of(path) != hashlib.sha256(data).hexdigest():
            if os.path.lexists(path) and not force:
                raise self._in_the_way(path)
            with staged(self.path, [data]) as temporary:  # There the next run finds it, if this one is killed.
                temporary.replace(path)
        return f"{folder}/{name}"

    def close(self) -> None:
        try:
            self.manifest.close()
        finally:
            self._lock.release()
