"""Reading a conversation whole, while Hermes may replace or delete its rows.

One long transaction would hold up Hermes' checkpoints. So the rows are read in short steps and counted again
afterwards, and a reading that lost some is done again.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import TypeVar

from hermes_tui.api.archive import Archive, Family
from hermes_tui.errors import UserError
from hermes_tui.system.folders import cannot_write
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

T = TypeVar("T")
Confirm = Callable[[], None]
"""Call it after the last read and before anything lasting is done. It abandons a reading that is not whole."""
_ATTEMPTS = 5
_HELD_IN_MEMORY = 4_000_000
_PIECE = 2**16


class KeepsChanging(UserError):
    """Every reading lost rows."""


class _Torn(Exception):
    """Rows went while they were read."""


def _members(family: Family) -> tuple[str, ...]:
    return family.conversation.chain + family.conversation.subagents


class WholeReader:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._families: dict[str, Family] = {}

    def _family(self, session_id: str) -> Family:
        """A chat that is reset daily is one family of many conversations, so a family is not resolved for each."""
        if known := self._families.pop(session_id, None):
            family = known.at(session_id)
            stored = self._archive.stored.sessions(_members(family))
            if all(stored.get(key) == family.lineage.sessions[key] for key in _members(family)):
                return family
        family = self._archive.family(session_id)
        self._families.update((key, family) for key in family.lineage.sessions.keys() - set(_members(family)))
        return family

    def read(self, session_id: str, work: Callable[[Family, Confirm], T]) -> T:
        """Raises `NoSession` once it is gone. Rows that are appended meanwhile cause no second reading."""
        stored = self._archive.stored
        for _attempt in range(_ATTEMPTS):
            family = self._family(session_id)
            try:
                return work(family, partial(_confirm, stored.watch(_members(family))))
            except _Torn:
                continue
        message = _("“{name}” kept changing while it was read. Try again.")
        raise KeepsChanging(message.format(name=one_line(session_id)))

    def text(self, session_id: str, render: Callable[[Family], Iterable[str]]) -> Iterator[str]:
        """Nothing comes before all is read, because what has been printed cannot be taken back."""
        with SpooledTemporaryFile(_HELD_IN_MEMORY, "w+", encoding="utf-8", newline="", errors="surrogatepass") as spool:

            def fill(family: Family, confirm: Confirm) -> None:
                spool.seek(0)
                spool.truncate()
                for chunk in render(family):
                    spool.write(chunk)
                spool.seek(0)
                confirm()

            try:
                self.read(session_id, fill)
            except OSError as error:
                raise cannot_write(Path(gettempdir()), error) from error
            yield from iter(partial(spool.read, _PIECE), "")


def _confirm(still_stand: Callable[[], bool]) -> None:
    if not still_stand():
        raise _Torn
