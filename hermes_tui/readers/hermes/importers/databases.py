"""Unpacking an input into the cache folder, and clearing that away."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hermes_tui.readers.hermes.importers.inputs import BadInput, Opener
from hermes_tui.system.folders import cache_folder, make_private_file, make_private_folder
from hermes_tui.system.processes import is_running
from hermes_tui.text.i18n import _

SPARE_BYTES = 2**26


def abandoned(folder: Path, prefix: str = "") -> Iterator[Path]:
    """Find the temporary files, named by the prefix and a process id, of processes that were killed."""
    for path in folder.glob(f"{prefix}*-*"):
        if (owner := path.name.removeprefix(prefix).partition("-")[0]).isdecimal() and not is_running(int(owner)):
            yield path


def remove_abandoned_copies() -> None:
    for folder in abandoned(cache_folder() / "unpacked"):
        shutil.rmtree(folder, ignore_errors=True)


def require_room(folder: Path, size: int) -> None:
    if shutil.disk_usage(folder).free < size:
        raise BadInput(_("There is no room to unpack it in {folder}.").format(folder=folder))


@contextmanager
def room_to_unpack(size: int) -> Iterator[Path]:
    """Lend a folder in the cache, since the system's temporary one may be in memory."""
    remove_abandoned_copies()
    require_room(parent := make_private_folder(cache_folder() / "unpacked"), size + SPARE_BYTES)
    with TemporaryDirectory(prefix=f"{os.getpid()}-", dir=parent) as folder:
        yield Path(folder)


def unpack(opener: Opener, path: Path, magic: bytes = b"") -> Path:
    """Copy a packed file to this path, if it begins with `magic`."""
    with opener() as packed, make_private_file(path).open("wb") as unpacked:
        if packed.read(len(magic)) != magic:
            raise BadInput(_("It is not an SQLite database."))
        unpacked.write(magic)
        shutil.copyfileobj(packed, unpacked)
    return path
