"""Having the notes follow messages whose ids change."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from hermes_tui.archive.layout import EDITED, IN_DOUBT, SERIES_SIZE
from hermes_tui.archive.writing import Writer
from hermes_tui.errors import UserError
from hermes_tui.notes.notes import Notes
from hermes_tui.system.log import note, suppress_and_log


class _Origin(NamedTuple):
    session: str
    id_in_notes: int


class Renumbering:
    """The changes of id in one transaction, as far as the notes name those messages."""

    def __init__(self, writer: Writer, notes: Notes) -> None:
        self._writer = writer
        self._notes = notes
        self._origins: dict[int, _Origin] = {}
        """By each message's present id."""

    @cached_property
    def _noted(self) -> set[int]:
        return self._notes.message_ids()

    def begin_series(self) -> None:
        """Make room for an agent that gives out its ids anew, and have all its sessions read again."""
        note("sync: the agent numbers its messages anew")
        shift = self._writer.begin_series()
        self.follow({key: key + shift for key in (*self._noted, *self._origins) if key < SERIES_SIZE})
        present = self._writer.records.session_ids(f"status <= {IN_DOUBT}")
        self._writer.update_sessions(present, f"status = {IN_DOUBT}, version = NULL, pending = max(pending, {EDITED})")

    def follow(self, moved: Mapping[int, int]) -> None:
        """Take in new ids, by the old."""
        if not moved:
            return
        untouched = (self._noted & moved.keys()) - {each.id_in_notes for each in self._origins.values()}
        owners = self._writer.records.owners(moved[key] for key in untouched)
        self._origins |= {key: _Origin(owners[moved[key]], key) for key in untouched if moved[key] in owners}
        self._origins = {moved.get(key, key): origin for key, origin in self._origins.items()}

    def update_notes(self) -> None:
        """Write the new ids to the notes, once the transaction is committed."""
        if not self._origins:
            return
        lineage = self._writer.records.lineage(each.session for each in self._origins.values())
        moves = {(lineage.chain_start(owner), old): new for new, (owner, old) in self._origins.items() if new != old}
        with suppress_and_log(UserError):
            self._notes.renumber(moves)
