"""The sync: ask a profile's reader what changed, and merge that into the archive.

Each step is one transaction that leaves a note of what remains. So a sync that is killed goes on where it was, and
several processes can take turns at it.
"""

import json
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from math import ceil
from typing import TypeVar

from hermes_tui.archive.file import WRITE_TIMEOUT
from hermes_tui.archive.layout import (
    APPENDED,
    CURRENT,
    EDITED,
    GONE,
    IN_DOUBT,
    MISSING,
    PRESENT,
    SERIES_SIZE,
    UNCOPIED,
    SessionRow,
)
from hermes_tui.archive.pictures import keep_picture
from hermes_tui.archive.reading import Records, SessionVersions
from hermes_tui.archive.writing import IdInUse, Writer, writing
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import Busy, ReportProgress, StoreError, UserError, unreported
from hermes_tui.model.columns import SessionRecord, parent_of
from hermes_tui.model.incoming import Changes, IncomingSession, Reader, Record
from hermes_tui.model.lineage import Evidence, Lineage
from hermes_tui.model.records import RECOVERED_SOURCE, Row
from hermes_tui.notes.notes import Notes
from hermes_tui.readers.agents import stamp_of
from hermes_tui.sync import sessions
from hermes_tui.sync.forgetting import forgotten_in, inherited_from, without_forgotten
from hermes_tui.sync.losses import drop_passing, judge_missing
from hermes_tui.sync.messages import MessageMerge, Trust, is_zeroed
from hermes_tui.system.log import handled, note, tolerating
from hermes_tui.system.sqlite import AMONG, FileFailure
from hermes_tui.text.i18n import _

T = TypeVar("T")

_ROWS_PER_STEP, _SESSIONS_PER_STEP = 4000, 400
_ATTEMPTS = 3
# An edit in place leaves no trace, so all sessions are compared in the course of a day.
_ALL_COMPARED_WITHIN_SECONDS = 86_400
_FEWEST_ROWS_COMPARED = 5000


def split_prompt(session: IncomingSession) -> tuple[SessionRecord, object]:
    """Part a session's row from its system prompt, which is large and often shared."""
    columns = {name: None if name == "system_prompt" else cell for name, cell in session.columns.items()}
    return SessionRecord(columns, [*session.usage]), session.columns.get("system_prompt")


class Sync:
    def __init__(self, profile: Profile, records: Records, reader: Reader, notes: Notes) -> None:
        self._profile = profile
        self._records = records
        self._reader = reader
        self._notes = notes
        self._noted: dict[int, tuple[str, int]] | None = None
        self.timeout = WRITE_TIMEOUT
        self._writer: Writer | None = None

    def _step(self, work: Callable[[Writer], T]) -> T:
        """Run one transaction. If it finds that the agent's ids mean other messages now, it starts again."""
        if self._writer:
            return work(self._writer)
        for attempt in range(_ATTEMPTS):
            try:
                with tolerating(IdInUse):
                    with writing(self._records, self.timeout) as self._writer:
                        if attempt:
                            self._begin_series(self._writer)
                        done = work(self._writer)
                    if self._noted:
                        self._renumber_notes(self._noted)
                    return done
            finally:
                self._writer, self._noted = None, None
        raise Busy(_("{path} keeps being replaced. Try again later.").format(path=self._profile.database))

    def scan(self, left_out: Sequence[str]) -> None:
        """Take in all changes but the messages of new sessions, which `copy` brings."""
        stamp, is_settled = stamp_of(self._profile)

        def look(writer: Writer) -> None:
            self._apply_switches(writer, left_out)
            versions = dict(self._select(f"id, version FROM sessions WHERE profile = ? AND status <= {IN_DOUBT}"))
            try:
                changes = self._reader.changes(self._records.cursor(), versions)
                self._note_changes(writer, changes, versions.keys())
            except (Busy, FileFailure):
                raise
            except StoreError as error:
                handled(error)
                self._note_absence(writer, versions.keys(), str(error))

        self._step(look)
        for _round in range(2):  # The first may find that all ids have changed.
            self._merge_pending(f"pending IN ({APPENDED}, {EDITED})")

        def finish(writer: Writer) -> None:
            if self._records.session_ids(f"status = {MISSING}"):
                judge_missing(writer, self._reader.retention())
            # Files that cannot be read may become readable with no change to their stamp.
            is_final = is_settled and (writer.state.problem is None or not self._profile.exists)
            writer.set_state(stamp=stamp if is_final else None, last_run=time.time())

        self._step(finish)

    def scan_near(self, ids: Collection[str], left_out: Sequence[str]) -> None:
        """Take in what has changed in these sessions' families. That is quick, however large the profile."""

        def look(writer: Writer) -> Changes | None:
            sql = f"id, version FROM sessions WHERE profile = ? AND status <= {IN_DOUBT} AND id {AMONG}"
            versions, found = dict(self._select(sql, json.dumps([*self._records.relatives(ids)]))), None
            with tolerating(StoreError):
                found = (
                    self._reader.changes_near(self._records.cursor(), versions) if versions.keys() >= set(ids) else None
                )
            if found:
                self._take_in(writer, found)
            return found

        changes = self._step(look)
        if changes is None or self._records.session_ids(f"status = {MISSING}"):
            return self.scan(left_out)
        return self._merge_pending(f"pending < {UNCOPIED} AND pending AND id {AMONG}", json.dumps(changes.changed))

    def _select(self, rest: str, *values: object) -> list[tuple[str, str | None]]:
        return self._records.file.query(f"SELECT {rest}", (self._records.profile, *values))

    def _note_absence(self, writer: Writer, present: Collection[str], problem: str) -> None:
        """Files that are missing or unreadable prove nothing, so nothing is dropped or called deleted."""
        if present:
            writer.update_sessions(present, f"status = {GONE}, pending = {CURRENT}, version = NULL", shows=True)
            writer.set_cursor(self._records.cursor() | {"stamp": None, "inode": None})
        writer.set_state(problem=problem)

    def _note_changes(self, writer: Writer, changes: Changes, known: Collection[str]) -> None:
        records, files = self._records, changes.files
        note("sync: files %s, %d sessions changed", files, len(changes.changed))
        damage = _("{path} is damaged, so rows may be missing here. Run “hermes doctor”.")
        writer.set_state(
            generation=writer.state.generation + (files != "untouched"),
            problem=damage.format(path=self._profile.database) if files == "damaged" else None,
        )
        if files == "renumbered":
            self._begin_series(writer)
        elif files in ("replaced", "damaged"):
            writer.update_sessions(known, f"status = {IN_DOUBT}")
        if missing := set(known) - changes.present:
            status = MISSING if files == "same" else GONE
            writer.update_sessions(missing, f"status = {status}, pending = {CURRENT}, version = NULL", shows=True)
        if files != "damaged" and (missing or files != "same"):
            for row in records.session_rows(f"status = {GONE} AND lasting IS NOT NULL AND record IS NOT NULL"):
                if row.id not in changes.present:
                    drop_passing(writer, row)
        self._take_in(writer, changes)

    def _take_in(self, writer: Writer, changes: Changes) -> None:
        records = self._records
        held = set(
            records.session_ids(f"id {AMONG} AND (record NOT NULL OR forgotten NOT NULL)", json.dumps(changes.changed))
        )
        for ids, pending in ((held - changes.edited, APPENDED), (held & changes.edited, EDITED)):
            needed = f"CASE pending WHEN {UNCOPIED} THEN {EDITED} ELSE max(pending, {pending}) END"
            writer.update_sessions(ids, f"pending = {needed}")
        if returned := records.session_ids(f"status > {IN_DOUBT} AND id {AMONG}", json.dumps([*held])):
            writer.update_sessions(returned, f"status = {IN_DOUBT}, version = NULL", shows=True)
        self._add_sessions(writer, [key for key in changes.changed if key not in held])
        writer.add_calls(changes.calls)
        writer.set_cursor(changes.cursor)

    def _add_sessions(self, writer: Writer, ids: Sequence[str]) -> None:
        """Store new sessions' own rows, which is enough to list them."""
        records, children = self._records, []
        forgotten = {row.id: row for row in records.session_rows("forgotten IS NOT NULL")} if ids else {}
        markers = {row.id: row for row in records.session_rows(f"id {AMONG}", json.dumps(ids))}
        for session in self._reader.sessions(ids) if ids else ():
            before = markers.get(session.id) or SessionRow(None, writer.profile, session.id)
            row = before._replace(status=PRESENT, lasting=None if writer.state.keeping else 0)
            if (parent := parent_of(session.columns)) in forgotten:
                row = row._replace(pending=EDITED, forgotten=inherited_from(forgotten[parent or ""]))
                writer.put_session(before, row)
                continue
            record, prompt = split_prompt(session)
            row = row._replace(pending=UNCOPIED if session.tally.rows else CURRENT, prompt=writer.put_prompt(prompt))
            row = row._replace(version=session.version, rows=session.tally.rows, last_time=session.tally.last_time)
            writer.put_session(before, row, SessionVersions(record))
            children += [session.id] * (parent is not None)
        # Lineage reads the messages of the few families that the rows leave in doubt, so those are needed at once.
        Lineage(records.sessions(records.relatives(children)).values(), Evidence(self._rows_once_copied))
        if ids and writer.state.keeping and (left_out := json.loads(writer.state.left_out)):
            writer.update_sessions(self._left_out(ids, left_out), "lasting = 0", shows=True)

    def _rows_once_copied(self, session_id: str, role: str) -> Iterator[Row]:
        self.copy([session_id])
        return self._records.rows_by(session_id, role)

    def _left_out(self, ids: Collection[str], sources: Collection[str]) -> list[str]:
        """A sub-agent or a continuation goes the way of its conversation."""
        lineage = self._records.lineage(ids)
        found = (key for key in ids if key in lineage.sessions)
        return [key for key in found if lineage.sessions[lineage.root_of(key)].source in sources]

    def _apply_switches(self, writer: Writer, left_out: Sequence[str], keeping: bool | None = None) -> None:
        """What is held stays for good once it is wanted. What is no longer wanted stays as far as it has come."""
        state = writer.state
        writer.set_state(left_out=json.dumps(sorted(left_out)), keeping=state.keeping if keeping is None else keeping)
        if writer.state != state:
            every = self._records.session_ids("record IS NOT NULL")
            unwanted = set(self._left_out(every, left_out) if writer.state.keeping else every)
            unwanted.update(
                row.id for row in self._records.session_rows("forgotten IS NOT NULL") if _is_never_kept(row)
            )
            writer.update_sessions(set(every) - unwanted, "lasting = NULL", shows=True)
            present = unwanted.intersection(self._records.session_ids(f"status <= {IN_DOUBT} AND lasting IS NULL"))
            writer.update_sessions(present, f"lasting = rows * (pending <> {UNCOPIED})", shows=True)

    def switch(self, left_out: Sequence[str], *, keeping: bool) -> None:
        self._step(lambda writer: self._apply_switches(writer, left_out, keeping))

    def add_newest(self, count: int, left_out: Sequence[str]) -> None:
        """Fill an empty archive with enough for a first screen."""

        def add(writer: Writer) -> None:
            if not self._records.session_ids("1 LIMIT 1"):
                self._apply_switches(writer, left_out)
                self._add_sessions(writer, self._reader.newest(count))

        self._step(add)

    def copy(self, ids: Iterable[str] | None = None, progress: ReportProgress = unreported) -> None:
        """Bring the messages of these sessions, or of all that lack them, the newest first."""
        if ids is None:
            self._merge_pending("pending", progress=progress)
        else:
            self._merge_pending(f"pending AND id {AMONG}", json.dumps([*ids]))

    def compare(
        self, ids: Iterable[str] | None = None, progress: ReportProgress = unreported, *, surely: bool = False
    ) -> None:
        """Read these sessions again, or all. Unless `surely`, not if no scan has seen a change since the last time."""
        condition = f"status <= {IN_DOUBT} AND (pending OR compared < {self._records.state().generation + surely})"
        if ids is None:
            self._merge_pending(condition, progress=progress, whole=True)
        else:
            self._merge_pending(f"{condition} AND id {AMONG}", json.dumps([*ids]), whole=True)

    def compare_share(self, progress: ReportProgress = unreported) -> None:
        """Compare the sessions that have waited longest, as many as the time since the last call warrants."""
        state, now = self._records.state(), time.time()
        waiting = self._select(
            f"id, rows FROM sessions WHERE profile = ? AND status <= {IN_DOUBT} AND compared < ? ORDER BY compared",
            state.generation,
        )
        sizes = [int(rows or 0) + 1 for _key, rows in waiting]
        budget = ceil(sum(sizes) * abs(now - (state.last_compared or now)) / _ALL_COMPARED_WITHIN_SECONDS)
        budget, chosen = max(budget, _FEWEST_ROWS_COMPARED), []
        for (key, _rows), size in zip(waiting, sizes, strict=True):
            chosen += [key] * (budget > 0)
            budget -= size
        if chosen:
            self.compare(chosen, progress)
            self._records.file.update_profile(state.number, last_compared=now)

    def _merge_pending(
        self, condition: str, *values: object, progress: ReportProgress = unreported, whole: bool = False
    ) -> None:
        sql = f"id, rows FROM sessions WHERE profile = ? AND {condition} ORDER BY last_time DESC"
        waiting = [(key, int(rows or 0)) for key, rows in self._select(sql, *values)]
        done, total = 0, sum(rows for _key, rows in waiting)
        step: list[str] = []
        in_step = 0
        for at, (key, rows) in enumerate(waiting, 1):
            step.append(key)
            in_step += rows
            if in_step > _ROWS_PER_STEP or len(step) == _SESSIONS_PER_STEP or at == len(waiting):
                progress(done, total)
                self._merge_step(f"{condition} AND id {AMONG}", [*values, json.dumps(step)], whole=whole)
                done, step, in_step = done + in_step, [], 0

    def _merge_step(self, condition: str, values: Sequence[object], *, whole: bool) -> None:
        """Merge those that still meet the condition: another process may have been first."""
        self._step(lambda writer: self._merge_all(writer, self._records.session_rows(condition, *values), whole=whole))

    def _merge_all(self, writer: Writer, wanted: Sequence[SessionRow], *, whole: bool) -> None:
        rows = {row.id: row for row in wanted}
        may_be_tail = {row.id for row in wanted if (row.pending, row.status, whole) == (APPENDED, PRESENT, False)}
        for session in self._reader.read(
            {key: row.version if key in may_be_tail else None for key, row in rows.items()}
        ):
            self._merge(writer, rows.pop(session.id), session)
        if rows:  # They went a moment ago, which the next scan will see.
            writer.update_sessions(rows, "version = NULL")
            writer.set_state(stamp=None)

    def _merge(self, writer: Writer, before: SessionRow, incoming: IncomingSession) -> None:
        records, mark = self._records, forgotten_in(before)
        row = before._replace(
            status=IN_DOUBT if incoming.is_partial else PRESENT, pending=CURRENT, version=incoming.version
        )
        row = row._replace(compared=before.compared if incoming.is_tail else writer.state.generation)
        session = without_forgotten(incoming, mark, records.columns_of) if mark else incoming
        if session is None or (session.is_tail and not before.record and not (session := _unless_empty(session))):
            return writer.put_session(before, row)
        if not before.record:
            row = row._replace(lasting=None if writer.state.keeping and not _is_never_kept(row) else 0)
        old, (theirs, prompt) = records.versions(before), split_prompt(session)
        is_damaged = session.is_partial or is_zeroed(theirs.columns, (old.agents or old.ours).columns)
        trust: Trust = "damaged" if session.is_partial else "sound" if before.status == PRESENT else "doubtful"
        merge = MessageMerge(writer, row)
        if merge.old and not (session.tally.rows or session.is_tail) and trust == "sound":
            return writer.put_session(before, row._replace(status=MISSING))
        messages = self._with_pictures(writer, session) if row.lasting is None else session.messages
        row = merge.write(merge.following(messages, trust, is_tail=session.is_tail))
        row = row._replace(unread=session.is_partial and row.rows < max(1, session.tally.rows))
        replies = sum(header.role == "assistant" for header in merge.old)
        overlap = sessions.Overlap(
            replies, merge.shared_replies, merge.new_replies, merge.parted, session.tally.last_time
        )
        is_stand_in = not theirs.columns or theirs.columns.get("source") == RECOVERED_SOURCE
        is_poorer = is_damaged or trust != "sound" or (is_stand_in and not old.agents)
        if is_poorer and old.ours.columns:
            record = sessions.richer(
                old, theirs, overlap, is_newer=not is_zeroed(theirs.columns, old.ours.columns), adds_up=not is_damaged
            )
        else:
            record = sessions.followed(old, theirs)
        keeps_prompt = (
            prompt is None
            or (isinstance(prompt, str) and prompt.endswith("\0"))
            or sessions.is_made_anew(old.ours.columns, theirs.columns)
        )
        if not (before.prompt and keeps_prompt and (is_poorer or old.agents or prompt is not None)):
            row = row._replace(prompt=writer.put_prompt(prompt))
        writer.put_session(before, row, sessions.new_versions(old, record, theirs, replies))
        writer.add_calls(session.calls)
        self._follow_notes(merge.moved)
        return None

    def _with_pictures(self, writer: Writer, session: IncomingSession) -> Iterator[Record]:
        for record in session.messages:
            for path in self._reader.pictures([record]):
                keep_picture(writer, session.id, path.relative_to(self._profile.folder).as_posix(), path)
            yield record

    def _begin_series(self, writer: Writer) -> None:
        note("sync: the agent numbers its messages anew")
        shift = writer.begin_series()
        self._follow_notes({key: key + shift for key in self._noted_ids if key < SERIES_SIZE})
        present = self._records.session_ids(f"status <= {IN_DOUBT}")
        writer.update_sessions(present, f"status = {IN_DOUBT}, version = NULL, pending = max(pending, {EDITED})")

    @cached_property
    def _noted_ids(self) -> set[int]:
        return self._notes.message_ids()

    def _follow_notes(self, moved: dict[int, int]) -> None:
        """Track the messages that the notes name: by their present id, each with its session and its id there."""
        if moved:
            self._noted = self._noted or {}
            wanted = self._noted_ids - {old for _owner, old in self._noted.values()}
            owners = self._records.owners(moved[key] for key in wanted & moved.keys())
            self._noted |= {key: (owners[moved[key]], key) for key in wanted & moved.keys() if moved[key] in owners}
            self._noted = {moved.get(key, key): origin for key, origin in self._noted.items()}

    def _renumber_notes(self, noted: dict[int, tuple[str, int]]) -> None:
        lineage = self._records.lineage(owner for owner, _old in noted.values())
        moves = {(lineage.chain_start(owner), old): new for new, (owner, old) in noted.items() if new != old}
        with tolerating(UserError):
            self._notes.renumber(moves)
        self.__dict__.pop("_noted_ids", None)


def _is_never_kept(row: SessionRow) -> bool:
    mark = forgotten_in(row)
    return mark is not None and mark.until is None


def _unless_empty(session: IncomingSession) -> IncomingSession | None:
    return session._replace(messages=messages) if (messages := [*session.messages]) else None
