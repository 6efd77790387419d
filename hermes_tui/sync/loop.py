"""The sync: ask a profile's reader what changed, and merge that into the archive.

Each step is one transaction that leaves a note of what remains. So a sync that is killed goes on where it was, and
several processes can take turns at it.
"""

import json
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import ceil
from typing import NamedTuple, TypeVar

from hermes_tui.archive.file import WRITE_TIMEOUT
from hermes_tui.archive.layout import APPENDED, EDITED, IN_DOUBT, PRESENT, SERIES_SIZE, UNCOPIED
from hermes_tui.archive.reading import Records
from hermes_tui.archive.writing import ArchiveWriter, IdInUse, writing
from hermes_tui.config.profiles import Profile
from hermes_tui.config.pruning import reported_deletions
from hermes_tui.errors import Busy, ReportProgress, StoreError, UserError, unreported
from hermes_tui.model.incoming import Changes, Reader
from hermes_tui.notes.notes import Notes
from hermes_tui.readers.agents import stamp_of
from hermes_tui.sync.arrivals_and_losses import Intake, apply_switches, judge_missing
from hermes_tui.sync.merging import Merger
from hermes_tui.system.log import handled, note, suppress_and_log
from hermes_tui.system.sqlite import AMONG, FileFailure
from hermes_tui.text.i18n import _


class _Origin(NamedTuple):
    session: str
    id_in_notes: int


class Renumbering:
    """The changes of id in one transaction, as far as the notes name those messages."""

    def __init__(self, writer: ArchiveWriter, notes: Notes) -> None:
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


T = TypeVar("T")

_ROWS_PER_STEP, _SESSIONS_PER_STEP = 4000, 400
_ATTEMPTS = 3
# An edit in place leaves no trace, so all sessions are compared in the course of a day.
_ALL_COMPARED_WITHIN_SECONDS = 86_400
_FEWEST_ROWS_COMPARED = 5000


class _Step(NamedTuple):
    """What works on the archive during one transaction."""

    writer: ArchiveWriter
    intake: Intake
    renumbering: Renumbering


def in_steps(sizes: dict[str, int]) -> Iterator[list[str]]:
    """Split sessions, given with their numbers of messages, into groups that fit in one transaction."""
    ids, rows = list[str](), 0
    for key, size in sizes.items():
        ids.append(key)
        if (rows := rows + size) > _ROWS_PER_STEP or len(ids) == _SESSIONS_PER_STEP:
            yield ids
            ids, rows = [], 0
    if ids:
        yield ids


class Sync:
    """The steps of one profile's sync."""

    def __init__(self, profile: Profile, records: Records, reader: Reader, notes: Notes) -> None:
        self._profile = profile
        self._records = records
        self._reader = reader
        self._notes = notes
        self._step: _Step | None = None
        self.timeout = WRITE_TIMEOUT

    @property
    def _damage(self) -> str:
        text = _("{path} is damaged, so rows may be missing here. Run “hermes doctor”.")
        return text.format(path=self._profile.database)

    def scan(self, left_out: Sequence[str]) -> None:
        """Take in all changes but the messages of new sessions, which `copy` brings."""
        stamp, is_settled = stamp_of(self._profile)

        def finish(step: _Step) -> None:
            if missing := [*map(self._records.session_row, self._records.missing_ids())]:
                # What was said long before the last sync is of a session that has been restored since.
                aged, deleted = reported_deletions(self._profile.folder, (step.writer.state.last_run or 0) - 3600)
                judge_missing(step.writer, missing, self._reader.retention(), aged=aged, deleted=deleted)
            # Files that cannot be read may become readable with no change to their stamp.
            is_final = is_settled and (step.writer.state.problem is None or not self._profile.exists)
            step.writer.set_state(stamp=stamp if is_final else None, last_run=time.time())

        self._run(lambda step: self._look(step, left_out))
        for _round in range(2):  # The first may find that all ids have changed.
            self._merge(f"pending AND pending < {UNCOPIED}")
        self._run(finish)

    def _look(self, step: _Step, left_out: Sequence[str]) -> None:
        """Ask the reader what has changed, and note which sessions have to be read."""
        writer = step.writer
        apply_switches(writer, left_out)
        versions = self._records.agent_versions()
        try:
            changes = self._reader.changes(self._records.cursor(), versions)
            note("sync: files %s, %d sessions changed", changes.files, len(changes.changed))
            writer.set_state(
                generation=writer.state.generation + (changes.files != "untouched" and changes.may_hide_edits),
                problem=self._damage if changes.files == "damaged" else changes.problem,
            )
            if changes.files == "renumbered":
                step.renumbering.begin_series()
            step.intake.note_losses(changes, versions.keys())
            step.intake.note_arrivals(changes)
        except (Busy, FileFailure):
            raise
        except StoreError as error:
            handled(error)
            step.intake.note_absence(versions.keys())
            writer.set_state(problem=str(error))

    def scan_near(self, ids: Collection[str], left_out: Sequence[str]) -> None:
        """Take in what has changed in these sessions' families. That is quick, however large the profile."""

        def look(step: _Step) -> Changes | None:
            versions, found = self._records.agent_versions(self._records.relatives(ids)), None
            if versions.keys() >= set(ids):
                with suppress_and_log(StoreError):
                    found = self._reader.changes_near(self._records.cursor(), versions)
            if found:
                step.intake.note_arrivals(found)
            return found

        if changes := self._run(look):
            self._merge(f"pending AND pending < {UNCOPIED}", changes.changed)
        if not changes or self._records.missing_ids():
            self.scan(left_out)

    def switch(self, left_out: Sequence[str], *, keeping: bool) -> None:
        """Turn keeping on or off."""
        self._run(lambda step: apply_switches(step.writer, left_out, keeping))

    def add_newest(self, count: int, left_out: Sequence[str]) -> None:
        """Fill an empty archive with enough for a first screen."""

        def add(step: _Step) -> None:
            if not self._records.session_ids("1 LIMIT 1"):
                apply_switches(step.writer, left_out)
                step.intake.add_sessions(self._reader.newest(count))

        self._run(add)

    def copy(self, ids: Iterable[str] | None = None, progress: ReportProgress = unreported) -> None:
        """Bring the messages of these sessions, or of all that lack them, the newest first."""
        self._merge("pending", ids, progress)

    def compare(
        self, ids: Iterable[str] | None = None, progress: ReportProgress = unreported, *, surely: bool = False
    ) -> None:
        """Read these sessions again, or all. Unless `surely`, not if no scan has seen a change since the last time."""
        generation = self._records.state().generation + surely
        self._merge(f"status <= {IN_DOUBT} AND (pending OR compared < {generation})", ids, progress, whole=True)

    def compare_share(self, progress: ReportProgress = unreported) -> None:
        """Compare the sessions that have waited longest, as many as the time since the last call warrants."""
        state, now = self._records.state(), time.time()
        sizes = self._sizes(f"status <= {IN_DOUBT} AND compared < {state.generation} ORDER BY compared")
        share = abs(now - (state.last_compared or now)) / _ALL_COMPARED_WITHIN_SECONDS
        budget, chosen = max(ceil((sum(sizes.values()) + len(sizes)) * share), _FEWEST_ROWS_COMPARED), []
        for key, rows in sizes.items():
            if budget > 0:
                chosen.append(key)
            budget -= rows + 1
        if chosen:
            self.compare(chosen, progress)
            self._records.file.update_profile(state.number, last_compared=now)

    def _sizes(self, condition: str, *values: object) -> dict[str, int]:
        sql = f"SELECT id, rows FROM sessions WHERE profile = ? AND {condition}"
        return dict(self._records.file.query(sql, (self._records.profile, *values)))

    def _merge(
        self,
        condition: str,
        among: Iterable[str] | None = None,
        progress: ReportProgress = unreported,
        *,
        whole: bool = False,
    ) -> None:
        """Read and merge the sessions that meet a condition, in steps. With `whole`, a tail will not do."""
        narrowed, values = (condition, []) if among is None else (f"{condition} AND id {AMONG}", [json.dumps([*among])])
        sizes = self._sizes(f"{narrowed} ORDER BY last_time DESC", *values)
        done, total = 0, sum(sizes.values())
        for ids in in_steps(sizes):
            progress(done, total)
            self._merge_step(condition, ids, whole=whole)
            done += sum(sizes[key] for key in ids)

    def _merge_step(self, condition: str, ids: Sequence[str], *, whole: bool) -> None:
        def merge(step: _Step) -> None:
            # The condition is asked again, since another process may have been first.
            rows = {row.id: row for row in self._records.session_rows(f"{condition} AND id {AMONG}", json.dumps(ids))}
            versions = {
                key: row.version if (row.pending, row.status) == (APPENDED, PRESENT) and not whole else None
                for key, row in rows.items()
            }
            merger = Merger(step.writer, self._reader, self._profile.folder)
            for session in self._reader.read(versions):
                step.renumbering.follow(merger.merge(rows.pop(session.id), session))
            # A scan reads few pages, so most damage is first met here.
            if self._records.session_ids(f"unread AND id {AMONG} LIMIT 1", json.dumps(ids)):
                step.writer.set_state(problem=self._damage)
            if rows:  # They went a moment ago, which the next scan will see.
                step.writer.update_sessions(rows, "version = NULL")
                step.writer.set_state(stamp=None)

        self._run(merge)

    def _run(self, work: Callable[[_Step], T]) -> T:
        """Run one transaction, or join the one under way. If an id proves to mean another message, it starts again."""
        if self._step:
            return work(self._step)
        for attempt in range(_ATTEMPTS):
            try:
                with suppress_and_log(IdInUse):
                    with writing(self._records, self.timeout) as writer:
                        intake = Intake(writer, self._reader, self.copy)
                        step = self._step = _Step(writer, intake, Renumbering(writer, self._notes))
                        if attempt:
                            step.renumbering.begin_series()
                        done = work(step)
                    step.renumbering.update_notes()
                    return done
            finally:
                self._step = None
        raise Busy(_("{path} keeps being replaced. Try again later.").format(path=self._profile.database))
