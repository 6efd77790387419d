"""Reading a conversation whole, in one state of the archive, for an export or for another program."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import TypeVar

from hermes_tui.api.archive import Archive, Family
from hermes_tui.system.folders import cannot_write

T = TypeVar("T")

_HELD_IN_MEMORY = 4_000_000
_PIECE = 2**16


def read_whole(archive: Archive, session_id: str, work: Callable[[Family], T]) -> T:
    """Do work on a conversation that has just been compared with the agent's files, and whose blocks are sound."""

    def check() -> Family:
        family = archive.family(session_id, exactly=True)
        for block in (block for key in family.members for block in archive.records.blocks(key)):
            archive.records.block_records(block.number)
        return family

    family = archive.run(check)
    with archive.snapshot():
        return work(family)


def whole_text(archive: Archive, session_id: str, render: Callable[[Family], Iterable[str]]) -> Iterator[str]:
    """Render a conversation. Nothing comes before all is read, because what has been printed cannot be taken back."""
    with SpooledTemporaryFile(_HELD_IN_MEMORY, "w+", encoding="utf-8", newline="", errors="surrogatepass") as spool:
        try:
            read_whole(archive, session_id, lambda family: [spool.write(chunk) for chunk in render(family)])
            spool.seek(0)
        except OSError as error:
            raise cannot_write(Path(gettempdir()), error) from error
        yield from iter(partial(spool.read, _PIECE), "")
