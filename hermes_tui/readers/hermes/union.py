"""A Hermes database and its kept copy, read as one. Either may be missing."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from hermes_tui.errors import StoreError, UserError
from hermes_tui.model.lineage import Lineage
from hermes_tui.readers.connections import Stamp, pool_for
from hermes_tui.readers.database import Busy, Damaged
from hermes_tui.readers.hermes.kept_layout import SERIES_SIZE, KeptState, Numbering, read_state
from hermes_tui.readers.hermes.messages import MessageReader
from hermes_tui.readers.hermes.sessions import SessionReader
from hermes_tui.readers.hermes.store import Store, lineage_of
from hermes_tui.readers.hermes.union_messages import UnionMessages
from hermes_tui.readers.hermes.union_sessions import UnionSessions
from hermes_tui.system.folders import kept_file
from hermes_tui.system.log import handled, tolerating
from hermes_tui.text.i18n import _

_ABSENT = Stamp(0, 0, 0, 0, 0)
_PROBES = 24


class UnionStamp(NamedTuple):
    hermes: Stamp
    kept: Stamp

    @property
    def settled(self) -> bool:
        return self.hermes.settled and self.kept.settled


def _has_other_ids(hermes: Store, kept: Store, state: KeptState) -> bool:
    """Whether Hermes' database started again, or went back to a snapshot, since the last copy."""
    base = Numbering(state.series).base
    newest = "SELECT id - ? FROM messages WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?"
    ids = [key for (key,) in kept.database.query(newest, (base, base, base + SERIES_SIZE - 1, _PROBES))]
    highest = max([*ids, state.copied_up_to])
    if highest and hermes.messages.has_never_used(highest):
        return True
    ids += range(1, highest, highest // _PROBES + 1)
    with tolerating(Damaged):
        ids += (key for (key,) in hermes.database.query(newest, (0, 0, highest, _PROBES)))
    theirs = hermes.messages.signs(ids)
    ours = kept.messages.signs([base + key for key in theirs])
    return any(not sign.could_be(theirs[key - base]) for key, sign in ours.items())


class _Files(NamedTuple):
    """Replaced as a whole, so that no thread sees half of a change."""

    hermes: Store | None
    kept: Store | None
    sessions: SessionReader
    messages: MessageReader
    state: KeptState = KeptState()
    numbering: Numbering = Numbering()


class Union:
    def __init__(self, database: Path) -> None:
        self.path = database
        self.kept_path = kept_file(database)
        self.hermes_problem: str | None = None
        self.kept_problem: str | None = None
        self._pools = pool_for(database), pool_for(self.kept_path)
        self._refreshing = threading.Lock()
        self._seen: UnionStamp | None = None
        if (stamp := self.stamp()).settled:
            self._seen = stamp
        self._files = self._open(None, None)

    def _open_kept(self, kept: Store | None) -> tuple[Store | None, KeptState]:
        self.kept_problem = None
        if os.path.exists(self.kept_path):
            try:
                kept = kept or Store(self.kept_path)
                kept.refresh()
                return kept, read_state(kept.database)
            except Busy:
                raise
            except Damaged:
                self.kept_problem = kept_damage(self.kept_path)
            except UserError as error:
                self.kept_problem = str(error)
        self._pools[1].close()
        return None, KeptState()

    def _open(self, hermes: Store | None, kept: Store | None) -> _Files:
        kept, state = self._open_kept(kept)
        try:
            hermes = hermes or Store(self.path)
            hermes.refresh()
            self.hermes_problem = None
        except StoreError as error:
            if kept is None and self.kept_problem:
                raise UserError(f"{error}\n{self.kept_problem}") from error
            if kept is None or isinstance(error, Busy):
                raise
            handled(error)
            self._pools[0].close()
            hermes, self.hermes_problem = None, str(error)
        if kept is None:
            assert hermes is not None
            return _Files(hermes, None, hermes.sessions, hermes.messages)
        numbering = Numbering(state.series)
        with tolerating(Damaged):
            numbering = numbering.following if hermes and _has_other_ids(hermes, kept, state) else numbering
        messages = UnionMessages(hermes.messages if hermes else None, kept.messages, numbering)
        return _Files(hermes, kept, UnionSessions(hermes, kept, messages, numbering), messages, state, numbering)

    def stamp(self) -> UnionStamp:
        stamps = []
        for pool in self._pools:
            try:
                stamps.append(pool.stamp())
            except OSError:  # Opening the file gives the reason.
                stamps.append(_ABSENT)
        return UnionStamp(*stamps)

    def refresh(self) -> UnionStamp:
        """Notice a file that came, went, or was replaced."""
        with self._refreshing:
            stamp, files = self.stamp(), self._files
            if stamp != self._seen:
                settled = stamp.settled
                self._files = self._open(files.hermes, files.kept)
                self._seen = stamp if settled else None
            else:
                for store in self.stores():
                    store.refresh()
        return stamp

    @property
    def hermes(self) -> Store | None:
        return self._files.hermes

    @property
    def kept(self) -> Store | None:
        return self._files.kept

    @property
    def sessions(self) -> SessionReader:
        return self._files.sessions

    @property
    def messages(self) -> MessageReader:
        return self._files.messages

    @property
    def state(self) -> KeptState:
        return self._files.state

    @property
    def numbering(self) -> Numbering:
        return self._files.numbering

    @property
    def damaged(self) -> bool:
        """Whether this process has met damage in Hermes' database."""
        return bool(self.hermes and self.hermes.database.damaged)

    @damaged.setter
    def damaged(self, met: bool) -> None:
        if hermes := self.hermes:
            hermes.database.damaged = met

    def require_hermes(self) -> Store:
        if self.hermes is None:
            self.refresh()
        if (hermes := self.hermes) is None:
            raise StoreError(self.hermes_problem)
        return hermes

    def forgotten(self) -> set[str]:
        return {key for (key,) in self.kept.database.query("SELECT id FROM kept_forgotten")} if self.kept else set()

    def lineage(self, session_ids: Iterable[str]) -> Lineage:
        files = self._files
        return lineage_of(session_ids, files.sessions, files.messages, files.hermes.database if files.hermes else None)

    def stores(self) -> list[Store]:
        return [store for store in (self.hermes, self.kept) if store]

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        with ExitStack() as stack:
            for store in self.stores():
                stack.enter_context(store.database.without_waiting())
            yield

    def close_if_idle(self, seconds: float) -> None:
        for store in self.stores():
            store.database.close_if_idle(seconds)

    def close(self) -> None:
        for pool in self._pools:
            pool.close()


def kept_damage(path: Path) -> str:
    message = _("The kept copy {path} is damaged. Move it away, and give it to “hermes-tui keep import”.")
    return message.format(path=path)
