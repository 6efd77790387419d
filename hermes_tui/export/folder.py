"""Writing exports into a folder. As a mirror, it also updates, renames, masks and removes its earlier files."""

import hashlib
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hermes_tui.errors import UserError
from hermes_tui.export.document import Document, ExportOptions, Selection
from hermes_tui.export.exporter import FORMATS, Exporter, rendering
from hermes_tui.export.files import TEMPORARY, digest_of, file_stem, slug, staged
from hermes_tui.export.manifest import MANIFEST, Manifest, MirroredFile, read_note, relinked, with_links
from hermes_tui.secrets.finder import find
from hermes_tui.secrets.masker import MASK, Masker
from hermes_tui.secrets.removing import Remover
from hermes_tui.system.folders import cannot_write, make_private_folder
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import ProcessLock
from hermes_tui.text.i18n import _

_AGAIN = "again"
"""In place of a rendering: the next run has to look at this file, though its inputs are the same."""
_LOCK_SECONDS = 3600
_TELLING_START = 8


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


def _pictures_of(note: Path) -> Path:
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
        self._path = path
        self._mirror = mirror
        self._lock = ProcessLock(path / f"{MANIFEST}.lock")
        self._visited: set[str] = set()
        self.notices: list[str] = []
        try:
            with self._writing():
                if mirror or (path / MANIFEST).exists():
                    self._acquire(on_wait)
                self._manifest = Manifest(path if mirror else None)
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
                    raise UserError(_("Another export is still writing to {path}.").format(path=self._path))
        except sqlite3.Error as error:
            raise OSError(0, str(error)) from error

    def _recover(self) -> None:
        """Remove a killed run's temporary files, and record the files that it had put in place."""
        for scrap in self._path.glob(TEMPORARY):
            scrap.unlink(missing_ok=True)
        for key, file in list(self._manifest.announced.items()):
            if read_note(self._path / file.name) == (file.digest, file.links):
                self._finish(key, file)
        self._manifest.announced.clear()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise cannot_write(self._path, error) from error

    def settled(self, options: ExportOptions) -> ExportOptions:
        """Remember a choice of masking, or take the one that was made for this format before."""
        if options.redact is None:
            return options._replace(redact=self._manifest.masking.get(options.format))
        with self._writing():
            self._manifest.choose_masking(options.format, options.redact)
        return options

    def export(self, exporter: Exporter, selection: Selection) -> ExportedFile:
        """Write a conversation's file, unless a mirror has it already or the user has edited it."""
        options, name_id = exporter.options, _name_id(selection)
        key = f"{name_id}.{options.format}"
        self._visited.add(key)
        earlier = self._manifest.files.get(key) or MirroredFile()
        rows, is_whole = exporter.soundness(selection, earlier.rows)
        wanted = earlier._replace(
            inputs=exporter.inputs(selection) if self._mirror else "",
            rendering=rendering(),
            redacted=options.masks,
            rows=rows,
            # Hermes clears the parent's id when it prunes the parent, whose note stays.
            parent=_parent_key(selection, options) or earlier.parent,
        )
        with self._writing():
            make_private_folder(self._path)
            if not is_whole:
                raise self._salvage(key, wanted, exporter, selection)
            if earlier.name and (self._path / earlier.name).exists() and not options.force:
                if wanted == earlier:
                    return ExportedFile(self._path / earlier.name, written=False)
                if not self._is_ours(key):
                    return self._leave_edited(key, wanted, exporter, selection)
            document = exporter.document(selection)
            name = f"{file_stem(document.file_title(), name_id)}.{options.format}"
            if earlier.name not in ("", name) and self._must_keep_name(key, document):
                return self._write(key, wanted._replace(rendering=_AGAIN), exporter, document)
            return self._write(key, wanted._replace(name=name), exporter, document)

    def _salvage(self, key: str, wanted: MirroredFile, exporter: Exporter, selection: Selection) -> ReadInPart:
        """Write what could be read, but never over a file, which may hold the rest."""
        document = exporter.document(selection)
        name = f"{file_stem(document.file_title(), _name_id(selection))}.{exporter.options.format}"
        for path in (self._path / each for each in (wanted.name, name) if each):
            if path.exists():
                return ReadInPart(_("{path} stays as it was: its conversation is damaged.").format(path=path))
        file = self._write(key, wanted._replace(name=name), exporter, document)
        return ReadInPart(_("{path} holds only a part of its conversation, which is damaged.").format(path=file.path))

    def _is_ours(self, key: str) -> bool:
        """Whether the file is as we wrote it."""
        file = self._manifest.files[key]
        digest, links = read_note(self._path / file.name)
        return digest == file.digest and links in ("", file.links)

    def _must_keep_name(self, key: str, document: Document) -> bool:
        """Whether an edited note links to this one. We do not touch that note, so a new name would break its link."""
        if document.options.force or document.title_may_be_secret():
            return False
        return any(
            (self._path / self._manifest.files[other].name).exists() and not self._is_ours(other)
            for other in self._manifest.linking_to(key)
        )

    def _leave_edited(self, key: str, wanted: MirroredFile, exporter: Exporter, selection: Selection) -> ExportedFile:
        """Leave an edited note as it is. That is a failure only if its conversation has changed, not just its look."""
        earlier, path = self._manifest.files[key], self._path / wanted.name
        accepted, redacted = earlier.accepted, earlier.redacted
        if earlier.inputs != wanted.inputs:
            document, digest = exporter.document(selection), hashlib.sha256()
            for chunk in FORMATS[exporter.options.format](document, lambda name, _data: f"{path.stem}_files/{name}"):
                digest.update(chunk.encode())
            accepted = digest.hexdigest()
            if not earlier.inputs:
                self._warn_of_edit(path)
                # Masked notes may link to it, if its name is clean.
                redacted = wanted.redacted and path.stem == file_stem(document.file_title(), _name_id(selection))
            elif accepted not in (earlier.digest, earlier.accepted):
                message = _("{path} was edited, and its conversation has changed. Use --force to replace it.")
                raise Exists(message.format(path=path))
        # Should the edit be undone, the note is brought up to date.
        self._manifest.record(key, wanted._replace(rendering=_AGAIN, accepted=accepted, redacted=redacted))
        return ExportedFile(path, written=False)

    def _warn_of_edit(self, path: Path) -> None:
        message = _("{path} was edited, so it stays as it is: it may hold secrets, and lack later messages.")
        self.notices.append(message.format(path=path))

    def _write(self, key: str, wanted: MirroredFile, exporter: Exporter, document: Document) -> ExportedFile:
        options, target, earlier = exporter.options, self._path / wanted.name, self._manifest.files.get(key)
        if os.path.lexists(target) and not (options.force or self._mirror):
            raise self._in_the_way(target)
        images, links = f"{target.stem}_files", self._manifest.links(key, wanted)
        chunks = exporter.chunks(document, lambda name, data: self._save_image(images, name, data, force=options.force))
        with staged(self._path, with_links((chunk.encode() for chunk in chunks), links)) as temporary:
            # Asked again, since the note may have been edited while this one was rendered.
            old = self._path / earlier.name if earlier and (options.force or self._is_ours(key)) else None
            (digest, _links), (found_digest, found_links) = read_note(temporary), read_note(target)
            unchanged = (found_digest, found_links) == (digest, links)
            is_replaceable = options.force or target == old or (found_digest == digest and not earlier)
            if not unchanged and os.path.lexists(target) and not is_replaceable:
                raise self._in_the_way(target)
            file = wanted._replace(digest=digest or "", links=links, accepted="")
            self._put(key, file, None if unchanged else temporary, force=options.force)
        return ExportedFile(target, written=not unchanged)

    def _put(self, key: str, file: MirroredFile, temporary: Path | None, *, force: bool = False) -> None:
        """Put a file in place and record it, such that a kill at any point leaves nothing that looks like an edit."""
        self._manifest.announce(key, file)
        if temporary:
            temporary.replace(self._path / file.name)
        self._finish(key, file, force=force)

    def _finish(self, key: str, file: MirroredFile, *, force: bool = False) -> None:
        earlier, new = self._manifest.files.get(key), self._path / file.name
        if earlier and earlier.name != file.name:  # The conversation was renamed.
            old = self._path / earlier.name
            if old.is_file() and not old.samefile(new) and (force or self._is_ours(key)):
                old.unlink()
            if not old.exists():
                _drop_moved_images(_pictures_of(old), _pictures_of(new))
        self._manifest.record(key, file)

    def mask_the_rest(self, exporter: Exporter) -> list[Path]:
        """Mask the notes that this run did not write, as their conversations are gone or no longer match."""
        masked, form = [], exporter.options.format
        for key, file in list(self._manifest.files.items()) if exporter.options.masks and form != "jsonl" else ():
            path = self._path / file.name
            if file.redacted or key in self._visited or path.suffix != f".{form}" or not path.is_file():
                continue
            with self._writing():
                if self._is_ours(key):
                    masked += self._mask_in_place(key, file, Masker(exporter.secrets))
                elif not file.inputs:
                    self._warn_of_edit(path)
                    self._manifest.record(key, file._replace(inputs=_AGAIN))
        return masked

    def _mask_in_place(self, key: str, file: MirroredFile, masker: Masker) -> list[Path]:
        old = new = self._path / file.name
        text = old.read_bytes().decode(errors="surrogateescape")
        masker.learn([text])
        starts = (slug(value)[:_TELLING_START] for value in masker.values)
        if find(old.stem) or any(len(start) > 5 and start in old.stem for start in starts):
            new = old.with_stem(file_stem(MASK, Path(key).stem))
            if os.path.lexists(new):
                return []
            text = self._with_images_moved(text, old, new)
        masked, file = masker.text(text), file._replace(name=new.name, redacted=True, rendering=_AGAIN)
        if new == old and not masker.count:
            self._manifest.record(key, file)
            return []
        self._rewrite(key, file, masked)
        return [new]

    def _rewrite(self, key: str, file: MirroredFile, text: str) -> None:
        """Replace a note's text, and maybe its name. One that the user had edited still counts as edited."""
        with staged(self._path, [text.encode(errors="surrogateescape")]) as temporary:
            if self._is_ours(key):
                digest, links = read_note(temporary)
                file = file._replace(digest=digest or "", links=links)
            self._put(key, file._replace(rendering=_AGAIN), temporary, force=True)

    def _with_images_moved(self, text: str, old: Path, new: Path) -> str:
        for image in _pictures_of(old).glob("*"):
            self._save_image(f"{new.stem}_files", image.name, image.read_bytes(), force=False)
        return text.replace(quote(f"{old.stem}_files/"), quote(f"{new.stem}_files/"))

    def scrub(self, remover: Remover, *, write: bool) -> None:
        """Remove a value from the files and their names, or only count it. A note that was edited keeps its edits."""
        files, renamed = dict(self._manifest.files), dict[str, str]()
        for key, file in files.items():
            ending = file_stem("-", Path(key).stem).removeprefix("untitled")
            if remover.is_in_name(Path(file.name).stem.removesuffix(ending), slug):
                renamed[Path(file.name).stem] = file_stem(MASK, Path(key).stem)
        with self._writing():
            # Those that keep their names come first: once a file is renamed, a link to it would not be recognised.
            for key in sorted(files, key=lambda key: Path(files[key].name).stem in renamed):
                self._scrub_file(key, remover, renamed, write=write)
            if write:
                self._manifest.compact()

    def _scrub_file(self, key: str, remover: Remover, renamed: Mapping[str, str], *, write: bool) -> None:
        file = self._manifest.files[key]
        old = self._path / file.name
        new = old.with_stem(renamed.get(old.stem, old.stem))

        def with_new_links(text: str) -> str:
            return reduce(lambda text, stem: text.replace(f"[[{stem}]]", f"[[{renamed[stem]}]]"), renamed, text)

        changed = file._replace(name=new.name, links=with_new_links(file.links))
        if not old.is_file():
            if write:
                self._manifest.record(key, changed)
            return
        may_hold_it = remover.spellings.may_be_in(data := old.read_bytes())
        if not (renamed or may_hold_it):
            return
        text = before = data.decode(errors="surrogateescape")
        text = with_new_links(self._with_images_moved(text, old, new) if write and new != old else text)
        if may_hold_it:
            text = "\n".join(map(remover.record, text.split("\n"))) if old.suffix == ".jsonl" else remover.text(text)
        if write and (text, new) != (before, old):
            self._rewrite(key, changed, text)

    def remove(self, keys: Iterable[str]) -> None:
        """Delete these files with their pictures, edited or not, and the links to them."""
        with self._writing():
            for key in keys:
                path = self._path / self._manifest.files[key].name
                path.unlink(missing_ok=True)
                self._manifest.drop(key)
                # The formats share their pictures.
                if all(Path(each.name).stem != path.stem for each in self._manifest.files.values()):
                    shutil.rmtree(_pictures_of(path), ignore_errors=True)
            self.relink()
            self._manifest.compact()

    def relink(self) -> list[Path]:
        """Mend the links of notes whose relatives came or were renamed, also of those that no longer match."""
        mended = []
        for key, file in list(self._manifest.files.items()):
            path, links = self._path / file.name, self._manifest.links(key, file)
            if links != file.links and self._is_ours(key):
                with self._writing(), staged(self._path, relinked(path, links)) as temporary:
                    self._put(key, file._replace(links=links), temporary)
                mended.append(path)
        return mended

    @staticmethod
    def _in_the_way(path: Path) -> Exists:
        return Exists(_("{path} exists already. Use --force to replace it.").format(path=path))

    def _save_image(self, folder: str, name: str, data: bytes, *, force: bool) -> str:
        path = make_private_folder(self._path / folder) / name
        if digest_of(path) != hashlib.sha256(data).hexdigest():
            if os.path.lexists(path) and not force:
                raise self._in_the_way(path)
            with staged(self._path, [data]) as temporary:  # There the next run finds it, if this one is killed.
                temporary.replace(path)
        return f"{folder}/{name}"

    def close(self) -> None:
        try:
            self._manifest.close()
        finally:
            self._lock.release()
