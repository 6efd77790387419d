"""Keeping an open profile's archive and index up to date, and going on when either lets us down."""

import json
import threading
import time
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hermes_tui.api.storage import Folders
from hermes_tui.archive.file import WRITE_TIMEOUT, ArchiveFile
from hermes_tui.archive.layout import IN_DOUBT, SERIES_SIZE, UNCOPIED, ProfileRow
from hermes_tui.config.profiles import Profile, found_profiles
from hermes_tui.config.settings import load_settings
from hermes_tui.errors import Busy, ReportProgress, StoreError, UserError, unreported
from hermes_tui.index.catalogue import Catalogue
from hermes_tui.index.file import TABLES, VERSION, cache_file
from hermes_tui.notes.notes import Notes
from hermes_tui.readers.agents import AGENTS, stamp_of
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.sqlite import AMONG, FileFailure, is_busy
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import valid_unicode

# With nothing new, a list needs neither the reader, the sync nor the blocks, and importing them would double its time.
if TYPE_CHECKING:
    from hermes_tui.archive.reading import Records
    from hermes_tui.model.incoming import Reader
    from hermes_tui.model.lineage import Lineage
    from hermes_tui.sync.loop import Sync

T = TypeVar("T")

SMALL_BACKLOG = 20_000
"""So many messages are copied in about a third of a second, whatever the command."""
_ALWAYS_COMPARED_BELOW_ROWS = 2000
_LONG_ONES_COMPARED_EVERY_SECONDS = 60


class Syncer:
    """Opens a profile's archive and index, and syncs as far as each caller needs."""

    def __init__(self, profile: Profile, folders: Folders, notes_for: Callable[[str], Notes]) -> None:
        self.profile = profile
        self.folders = folders
        self.file = ArchiveFile(folders.archive)
        self.index_file = cache_file(folders.cache / "index.db", VERSION, TABLES)
        self.timeout = WRITE_TIMEOUT
        """How long to wait for another process's sync, where the archive can answer without this one."""
        self.behind: str | None = None
        """Why the last sync could not be finished."""
        self.was_put_off = False
        """Whether it gave way to another program's lock."""
        self._deriving = threading.RLock()
        self._index_inode = -1
        self.after_new_index: Callable[[], object] = lambda: None
        """Called when the index had to be started again, by whoever has waited for more than its conversations."""
        self._lineage: tuple[tuple[int, int], Lineage] | None = None
        self._compared_at: dict[str, float] = {}
        self._row = self._repairing(self._find_row)
        if self.file.no_room:
            problem = sentences(_("Nothing is being kept."), self.file.no_room)
            self.folders = folders._replace(lasts=False, problem=problem)
        self.notes = notes_for(self._row.notes_key)
        self.catalogue = Catalogue(self.index_file, self._row.number)

    def require_readable(self) -> None:
        """Raise why the agent's files cannot be read, if the archive has nothing to show in their place."""
        if self.profile.exists and not self._sessions("1", "1 LIMIT 1"):
            try:
                next(self.reader.sessions([]), None)
            finally:
                self.release()

    def _find_row(self) -> ProfileRow:
        profile = self.profile
        self.file.query("SELECT 1")  # Opening it decides where it lives.
        row = self.file.find_profile(profile.agent, profile.kind, profile.name, profile.location)
        if row and row.file_id == profile.file_id:
            return row
        from hermes_tui.sync.identity import claim

        try:
            return claim(self.file, profile, found_profiles(), keeping=self.folders.lasts)
        except FileFailure as failure:
            if row is None or failure.damaged:
                raise
            return row

    def _repairing(self, work: Callable[[], T]) -> T:
        """Do work on the archive and the index. If one is or proves damaged, repair or delete it and try again."""
        for attempts_left in (2, 1, 0):
            if self.file.is_damaged:
                from hermes_tui.archive.repair import repair

                repair(self.file)
            try:
                return work()
            except FileFailure as failure:
                self._note_damage(failure, attempts_left)
        raise AssertionError

    def _note_damage(self, failure: FileFailure, attempts_left: int) -> None:
        """Mark a damaged archive for repair, or delete a damaged cache file. Raises what that cannot mend."""
        handled(failure.__cause__ or failure)
        if not (failure.damaged and attempts_left):
            raise failure
        if failure.file is self.file:
            self.file.mark_damaged()
            return
        with suppress_and_log(OSError):
            failure.file.delete()
        self._index_inode = -1

    @cached_property
    def records(self) -> "Records":
        from hermes_tui.archive.reading import Records

        return Records(self.file, self._row.number, AGENTS[self.profile.agent].columns_of)

    @cached_property
    def reader(self) -> "Reader":
        reader = AGENTS[self.profile.agent].reader(self.profile)
        reader.attach(lambda: self.records.cursor(), lambda key: self.records.session_record(key).columns)
        return reader

    @property
    def _scrubbed_reader(self) -> "Reader":
        from hermes_tui.sync.scrubbing import ScrubbedReader

        return cast("Reader", ScrubbedReader(self.reader, self.notes, self.records.columns_of))

    def release(self) -> None:
        """Let go of the agent's files."""
        if "reader" in self.__dict__:
            self.reader.close()

    def state(self) -> ProfileRow:
        """Give the profile's row in the archive."""
        row = self._repairing(lambda: self.file.profile(self._row.number))
        if row is None or row.agent != self._row.agent:
            # The archive was deleted, or was too damaged to repair.
            row = self._row = self._find_row()
            self.catalogue.profile = self.records.profile = row.number
        return row

    def left_out(self) -> list[str]:
        """List the sources that are not to be kept."""
        with suppress_and_log(UserError):
            return sorted(load_settings().keep.leave_out)
        return list(json.loads(self.state().left_out))

    def sync(self, work: "Callable[[Sync], T]", timeout: float = WRITE_TIMEOUT) -> T:
        """Run steps of the sync, and bring the index's conversations up to date with what they did."""
        from hermes_tui.sync.loop import Sync

        def run() -> T:
            self.state()
            sync = Sync(self.profile, self.records, self._scrubbed_reader, self.notes)
            sync.timeout = timeout
            return work(sync)

        try:
            done = self._repairing(run)
        finally:
            self.release()
        self.derive()
        return done

    def _try(self, work: "Callable[[Sync], object]", timeout: float | None = None) -> None:
        """Sync if that can be done. If not, the archive is shown as it is, and `behind` says why."""
        try:
            self.sync(work, self.timeout if timeout is None else timeout)
            self.behind, self.was_put_off = None, False
        except StoreError as error:
            handled(error)
            if not self._sessions("1", "record IS NOT NULL LIMIT 1"):
                raise
            self.was_put_off = isinstance(error, Busy)
            if not (self.was_put_off and self.timeout < WRITE_TIMEOUT and str(self.file.path) in str(error)):
                self.behind = sentences(_("The archive is behind."), error)

    def _sessions(self, columns: str, condition: str, *values: object) -> list[tuple[int, ...]]:
        sql = f"SELECT {columns} FROM sessions WHERE profile = ? AND {condition}"
        return self._repairing(lambda: self.file.query(sql, (self._row.number, *values)))

    def has_changed(self) -> bool:
        """Whether the agent's files or the settings for keeping have changed since the last sync."""
        if self.profile.kind == "machine":  # Only a pull or an import changes it.
            return False
        state = self.state()
        return state.stamp != stamp_of(self.profile)[0] or json.loads(state.left_out) != self.left_out()

    def uncopied(self) -> int:
        """Count the messages that are known to be missing from the archive."""
        return int(self._sessions("total(max(rows, 1))", "pending")[0][0])

    def refresh(self, progress: ReportProgress = unreported, backlog: float = SMALL_BACKLOG) -> None:
        """Take in what has changed. The messages of new sessions are left for later if they exceed `backlog`."""
        if self.has_changed() or self._sessions("1", f"pending AND pending < {UNCOPIED} LIMIT 1"):
            self._try(lambda sync: sync.scan(self.left_out()))
            if (problem := self.state().problem) and not self._sessions("1", "record IS NOT NULL LIMIT 1"):
                raise StoreError(problem)
        if 0 < self.uncopied() <= backlog:
            self._try(lambda sync: sync.copy(None, progress), WRITE_TIMEOUT if backlog > SMALL_BACKLOG else None)
        self.derive()

    def start(self, count: int) -> None:
        """Make sure of a first screen: fill an empty archive with the newest conversations, or else change nothing."""
        if not self._sessions("1", "1 LIMIT 1"):
            self._try(lambda sync: sync.add_newest(count, self.left_out()))
        self.derive(newest=count)

    def copy_listed(self) -> None:
        """Bring the messages of the first screen's conversations, which are all that the archive has so far."""
        if self.uncopied() <= SMALL_BACKLOG:
            self._try(lambda sync: sync.copy())

    def refresh_newest(self) -> bool:
        """Take in the latest messages of a session that we know. False if there were none."""
        before, newest = self.state().change, list[str]()
        with suppress_and_log(StoreError):
            newest = self.reader.newest(1) if self.has_changed() else []
        if known := [*self.records.sessions(newest)]:
            self.refresh_near(known)
        return self.state().change != before

    def compare_share(self) -> None:
        """Look for edits in the sessions that have gone longest without a comparison."""
        self._try(lambda sync: sync.compare_share())

    def is_present(self) -> bool:
        """Whether the last sync found anything in the agent's files."""
        return bool(self._sessions("1", f"status <= {IN_DOUBT} LIMIT 1"))

    def copy(self, session_ids: Sequence[str]) -> None:
        """Make sure that these sessions' messages are in the archive."""
        if self._sessions("1", f"pending AND id {AMONG} LIMIT 1", json.dumps(session_ids)):
            self._try(lambda sync: sync.copy(session_ids), WRITE_TIMEOUT)

    def unless_full(self, work: Callable[[], bool]) -> bool:
        """Write to the index. If the disk does not let us, what it has will have to do."""
        lagging = _("The index is behind, so results may be missing.")
        try:
            done = work()
        except FileFailure as failure:
            if failure.damaged:
                raise
            self.behind, self.was_put_off = sentences(lagging, failure), is_busy(failure.__cause__)
            return False
        if done and (self.behind or "").startswith(lagging):
            self.behind, self.was_put_off = None, False
        return done

    def delete_index(self) -> None:
        try:
            self.index_file.delete()
        except OSError as error:
            message = _(
                "The index is still there: {path} cannot be deleted ({reason}). Close hermes-tui everywhere first."
            )
            raise UserError(message.format(path=self.index_file.path, reason=error.strerror or error)) from error

    def lineage(self, session_id: str) -> "Lineage":
        """Resolve a session's family. A chat that is reset daily is one family of hundreds, so the last is kept."""
        version = (state := self.state()).epoch, state.change
        if not (known := self._lineage) or known[0] != version or session_id not in known[1].sessions:
            known = self._lineage = version, self.records.lineage([session_id])
        return known[1]

    def refresh_near(self, session_ids: Collection[str]) -> None:
        """Take in what has changed in these sessions' families. For a new one, wait out any other sync."""
        if self.has_changed():
            known = self._sessions("1", f"id {AMONG}", json.dumps([*map(valid_unicode, session_ids)]))
            timeout = None if len(known) == len(session_ids) else WRITE_TIMEOUT
            self._try(lambda sync: sync.scan_near(session_ids, self.left_out()), timeout)

    def _uncompared(self, columns: str, session_ids: Sequence[str]) -> list[Any]:
        """Select those of these sessions that were last compared before the agent's files changed."""
        condition = f"id {AMONG} AND status <= {IN_DOUBT} AND (pending OR compared < ?)"
        return self._sessions(columns, condition, json.dumps(session_ids), self.state().generation + self.has_changed())

    def may_differ(self, session_ids: Sequence[str]) -> bool:
        return bool(self._uncompared("1", session_ids))

    def compare(self, session_ids: Sequence[str], *, surely: bool = False, unless_long: bool = False) -> bool:
        """Compare a conversation's sessions with the agent's files if they may differ. True if any had changed."""
        state, is_unscanned = self.state(), self.has_changed()
        rows = self._uncompared("rows, pending", session_ids)
        is_pending = any(pending for _rows, pending in rows)
        is_long = sum(size for size, _pending in rows) > _ALWAYS_COMPARED_BELOW_ROWS
        # The live view asks at every new message.
        is_fresh = time.monotonic() - self._compared_at.get(session_ids[0], -1e9) < _LONG_ONES_COMPARED_EVERY_SECONDS
        if is_long and (is_fresh or unless_long) and not (surely or is_pending):
            return False
        if rows:
            self._compared_at[session_ids[0]] = time.monotonic()
            self._try(
                lambda sync: sync.compare(session_ids, surely=is_unscanned), WRITE_TIMEOUT if is_pending else None
            )
        return self.state().change != state.change

    def compare_messages(self, message_ids: Sequence[int]) -> bool:
        """Compare single messages with the agent's, before a snippet is shown. True if any had changed."""
        owners = self.records.owners([key for key in message_ids if key < SERIES_SIZE])
        unsure = {key for (key,) in self._uncompared("id", [*owners.values()])}
        if not (unsure and self.profile.exists):
            return False
        try:
            theirs = self._scrubbed_reader.records([key for key, owner in owners.items() if owner in unsure])
        finally:
            self.release()
        differing = [key for key, record in self.records.records(theirs).items() if record != theirs[key]]
        if not differing:
            return False
        before = self.state().change
        self._try(lambda sync: sync.compare({owners[key] for key in differing}, surely=True))
        return self.state().change != before

    def derive(self, newest: int | None = None) -> None:
        """Bring the index's conversations up to date with the archive. A new index can begin with the `newest`."""

        def update() -> None:
            state, version = self.state(), self.catalogue.version()
            if version is None or version[1:] != (state.epoch, state.change):
                from hermes_tui.index.derive import derive

                if self.index_file.query("SELECT 1 FROM profiles WHERE archive <> ?", (self.file.uid(),)):
                    with suppress_and_log(OSError):
                        self.index_file.delete()  # It holds the words of an archive that has gone.
                derive(self.catalogue, self.records, newest)

        with self._deriving:
            try:
                self._repairing(update)
            except FileFailure as failure:
                if failure.damaged or self.catalogue.version() is None:
                    raise
                self.behind = sentences(_("The archive is behind."), failure)
            self._index_inode = self.index_file.inode()

    def run(self, work: Callable[[], T]) -> T:
        """Do work that reads the index or the archive. If it meets damage, mend that and do it again."""
        for attempts_left in (2, 1, 0):
            needs_more = False
            if self.file.is_damaged and not self.behind:
                self.refresh()
            elif self.index_file.inode() != self._index_inode:
                self.derive()
                needs_more = True
            try:
                if needs_more:
                    self.after_new_index()
                done = work()
            except FileFailure as failure:
                self._note_damage(failure, attempts_left)
            else:
                if not (self.file.is_damaged and attempts_left == 2):
                    return done
        raise AssertionError

    def close(self) -> None:
        self.release()
        self.index_file.close()
        self.file.close()
