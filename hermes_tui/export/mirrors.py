"""The mirrors that we have written to, and taking a secret or a conversation out of them."""

import os
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path

from hermes_tui.api.archive import Archive
from hermes_tui.errors import UserError
from hermes_tui.export.folder import Folder, name_of_session
from hermes_tui.export.manifest import MANIFEST, Manifest
from hermes_tui.secrets.removing import Remover
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _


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
                folder.scrub(remover, write=write)
        except UserError as error:
            problems.append(_("The mirror {path} may still hold it. {reason}").format(path=path, reason=error))
    return problems


def _keys_in(files: Collection[str], session_ids: Collection[str]) -> list[str]:
    names = set(map(name_of_session, session_ids))
    return [key for key in files if key.rpartition(".")[0] in names]


def notes_in_mirrors(archive: Archive, session_ids: Collection[str]) -> list[Path]:
    """Find the files that mirrors have of these conversations."""
    found = []
    for path in _known(archive):
        with suppress_and_log(OSError):
            files = Manifest(path).files
            found += [path / files[key].name for key in _keys_in(files, session_ids)]
    return [each for each in found if each.is_file()]


def remove_from_mirrors(archive: Archive, session_ids: Collection[str]) -> None:
    for path in {each.parent for each in notes_in_mirrors(archive, session_ids)}:
        with _opened(path) as folder:
            folder.remove(_keys_in(Manifest(path).files, session_ids))
