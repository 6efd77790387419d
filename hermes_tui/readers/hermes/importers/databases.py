"""A database as input: of any schema, perhaps damaged, perhaps inside a zip."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hermes_tui.config.profiles import Profile
from hermes_tui.readers.hermes.importers.sources import SQLITE_MAGIC, BadInput, InputFile, Opener
from hermes_tui.readers.hermes.reader import HermesReader
from hermes_tui.system.folders import cache_folder, make_private_file, make_private_folder
from hermes_tui.system.processes import is_running
from hermes_tui.text.i18n import _

SPARE_BYTES = 2**26
_READ_TABLES = "'sessions', 'messages', 'session_model_usage', 'system_prompts', 'kept_calls'"


def _unpacking_folder() -> Path:
    return cache_folder() / "unpacked"


def remove_abandoned_copies() -> None:
    """Those of imports that were killed."""
    for folder in _unpacking_folder().glob("*-*"):
        if (owner := folder.name.partition("-")[0]).isdecimal() and not is_running(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)


def unpack(opener: Opener, path: Path, magic: bytes = b"") -> None:
    with opener() as packed, make_private_file(path).open("wb") as unpacked:
        if packed.read(len(magic)) != magic:
            raise BadInput(_("It is not an SQLite database."))
        unpacked.write(magic)
        shutil.copyfileobj(packed, unpacked)


@contextmanager
def room_to_unpack(size: int) -> Iterator[Path]:
    """Lend a folder in the cache, since the system's temporary one may be in memory."""
    remove_abandoned_copies()
    parent = make_private_folder(_unpacking_folder())
    if shutil.disk_usage(parent).free < size + SPARE_BYTES:
        raise BadInput(_("There is no room to unpack it in {folder}.").format(folder=parent))
    with TemporaryDirectory(prefix=f"{os.getpid()}-", dir=parent) as folder:
        yield Path(folder)


@contextmanager
def _unpacked(file: InputFile) -> Iterator[Path]:
    with room_to_unpack(file.size) as folder:
        unpack(file.open, path := folder / "state.db", SQLITE_MAGIC)
        if file.open_wal:
            unpack(file.open_wal, Path(f"{path}-wal"))
        yield path


@contextmanager
def opened_database(file: InputFile) -> Iterator[HermesReader]:
    with ExitStack() as stack:
        path = stack.enter_context(_unpacked(file)) if file.member else file.path
        reader = stack.enter_context(closing(HermesReader(Profile("", path, "file"), is_input=True)))
        # A view can yield rows without end.
        if reader.store.database.query(
            f"SELECT 1 FROM sqlite_master WHERE type = 'view' AND lower(name) IN ({_READ_TABLES})"
        ):
            raise BadInput(_("It holds no Hermes history."))
        yield reader
