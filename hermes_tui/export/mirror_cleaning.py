"""Takes secrets and conversations out of the files that mirrors have already: by masking, scrubbing or removing."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from functools import reduce
from pathlib import Path
from urllib.parse import quote

from hermes_tui.api.archive import Archive
from hermes_tui.errors import UserError
from hermes_tui.export.exporter import Exporter
from hermes_tui.export.files import file_stem, slug, staged
from hermes_tui.export.folder import AGAIN, Folder, name_of_session, pictures_of
from hermes_tui.export.manifest import MANIFEST, Manifest, MirroredFile, read_note
from hermes_tui.secrets.finder import find
from hermes_tui.secrets.masker import MASK, Masker
from hermes_tui.secrets.removing import Remover
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

_TELLING_START = 8


def mask_the_rest(folder: Folder, exporter: Exporter) -> list[Path]:
    """Mask the notes that this run did not write, as their conversations are gone or no longer match."""
    masked, form = [], exporter.options.format
    for key, file in list(folder.manifest.files.items()) if exporter.options.masks and form != "jsonl" else ():
        path = folder.path / file.name
        if file.redacted or key in folder.visited or path.suffix != f".{form}" or not path.is_file():
            continue
        with folder.writing():
            if folder.is_ours(key):
                masked += _mask_in_place(folder, key, file, Masker(exporter.secrets))
            elif not file.inputs:
                folder.warn_of_edit(path)
                folder.manifest.record(key, file._replace(inputs=AGAIN))
    return masked


def _mask_in_place(folder: Folder, key: str, file: MirroredFile, masker: Masker) -> list[Path]:
    old = new = folder.path / file.name
    text = old.read_bytes().decode(errors="surrogateescape")
    masker.learn([text])
    starts = (slug(value)[:_TELLING_START] for value in masker.values)
    if find(old.stem) or any(len(start) > 5 and start in old.stem for start in starts):
        new = old.with_stem(file_stem(MASK, Path(key).stem))
        if os.path.lexists(new):
            return []
        text = _with_images_moved(folder, text, old, new)
    masked, file = masker.text(text), file._replace(name=new.name, redacted=True, rendering=AGAIN)
    if new == old and not masker.count:
        folder.manifest.record(key, file)
        return []
    _rewrite(folder, key, file, masked)
    return [new]


def _rewrite(folder: Folder, key: str, file: MirroredFile, text: str) -> None:
    """Replace a note's text, and maybe its name. One that the user had edited still counts as edited."""
    with staged(folder.path, [text.encode(errors="surrogateescape")]) as temporary:
        if folder.is_ours(key):
            digest, links = read_note(temporary)
            file = file._replace(digest=digest or "", links=links)
        folder.put(key, file._replace(rendering=AGAIN), temporary, force=True)


def _with_images_moved(folder: Folder, text: str, old: Path, new: Path) -> str:
    for image in pictures_of(old).glob("*"):
        folder.save_image(f"{new.stem}_files", image.name, image.read_bytes(), force=False)
    return text.replace(quote(f"{old.stem}_files/"), quote(f"{new.stem}_files/"))


def _scrub(folder: Folder, remover: Remover, *, write: bool) -> None:
    """Remove a value from the files and their names, or only count it. A note that was edited keeps its edits."""
    files, renamed = dict(folder.manifest.files), dict[str, str]()
    for key, file in files.items():
        ending = file_stem("-", Path(key).stem).removeprefix("untitled")
        if remover.is_in_name(Path(file.name).stem.removesuffix(ending), slug):
            renamed[Path(file.name).stem] = file_stem(MASK, Path(key).stem)
    with folder.writing():
        # Those that keep their names come first: once a file is renamed, a link to it would not be recognised.
        for key in sorted(files, key=lambda key: Path(files[key].name).stem in renamed):
            _scrub_file(folder, key, remover, renamed, write=write)
        if write:
            folder.manifest.compact()


def _scrub_file(folder: Folder, key: str, remover: Remover, renamed: Mapping[str, str], *, write: bool) -> None:
    file = folder.manifest.files[key]
    old = folder.path / file.name
    new = old.with_stem(renamed.get(old.stem, old.stem))

    def with_new_links(text: str) -> str:
        return reduce(lambda text, stem: text.replace(f"[[{stem}]]", f"[[{renamed[stem]}]]"), renamed, text)

    changed = file._replace(name=new.name, links=with_new_links(file.links))
    if not old.is_file():
        if write:
            folder.manifest.record(key, changed)
        return
    may_hold_it = remover.spellings.may_be_in(data := old.read_bytes())
    if not (renamed or may_hold_it):
        return
    text = before = data.decode(errors="surrogateescape")
    text = with_new_links(_with_images_moved(folder, text, old, new) if write and new != old else text)
    if may_hold_it:
        text = "\n".join(map(remover.record, text.split("\n"))) if old.suffix == ".jsonl" else remover.text(text)
    if write and (text, new) != (before, old):
        _rewrite(folder, key, changed, text)


def _remove(folder: Folder, keys: Iterable[str]) -> None:
    """Delete these files with their pictures, edited or not, and the links to them."""
    with folder.writing():
        for key in keys:
            path = folder.path / folder.manifest.files[key].name
            path.unlink(missing_ok=True)
            folder.manifest.drop(key)
            # The formats share their pictures.
            if all(Path(each.name).stem != path.stem for each in folder.manifest.files.values()):
                shutil.rmtree(pictures_of(path), ignore_errors=True)
        folder.relink()
        folder.manifest.compact()


def _known(archive: Archive) -> Iterator[Path]:
    """List the mirrors that we know, and the app's last export folder if it is one."""
    last = archive.notes.get("preference", "export_folder")
    folders = [
        *map(str, archive.notes.paths("mirrors")),
        *([os.path.expanduser(last)] if isinstance(last, str) else ()),
    ]
    return (
        Path(each) for each in dict.fromkeys(map(os.path.realpath, folders)) if os.path.exists(Path(each, MANIFEST))
    )


def _opened(path: Path) -> closing[Folder]:
    return closing(Folder(path, mirror=True, on_wait=lambda: None))


def scrub_mirrors(archive: Archive, remover: Remover, write: bool) -> list[str]:
    """Remove a value from every known mirror, or only count it. One that cannot be written costs only itself."""
    problems = []
    for path in _known(archive):
        try:
            with _opened(path) as folder:
                _scrub(folder, remover, write=write)
        except UserError as error:
            problems.append(_("The mirror {path} may still hold it. {reason}").format(path=path, reason=error))
    return problems


def _keys_in(files: Mapping[str, MirroredFile], archive: Archive, session_ids: Collection[str]) -> list[str]:
    """Select the files of these conversations, but not those that another profile has under the same ids."""
    names, others = set(map(name_of_session, session_ids)), archive.other_identities()
    return [key for key, file in files.items() if key.rpartition(".")[0] in names and file.profile not in others]


def notes_in_mirrors(archive: Archive, session_ids: Collection[str]) -> list[Path]:
    """Find the files that mirrors have of these conversations."""
    found = []
    for path in _known(archive):
        with suppress_and_log(OSError):
            files = Manifest(path).files
            found += [path / files[key].name for key in _keys_in(files, archive, session_ids)]
    return [each for each in found if each.is_file()]


def remove_from_mirrors(archive: Archive, session_ids: Collection[str]) -> None:
    for path in {each.parent for each in notes_in_mirrors(archive, session_ids)}:
        with _opened(path) as folder:
            _remove(folder, _keys_in(Manifest(path).files, archive, session_ids))
