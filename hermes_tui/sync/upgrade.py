"""Moving a kept copy of release 0.2.0 into the archive.

Each step is one transaction, and is read back. A session that the archive has already is compared or merged, so an
upgrade that was stopped can simply be run again.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.archive.blocks import pack
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.layout import GONE, IN_DOUBT, LEFT, PRESENT, SERIES_SIZE, STAYS, MessageHeader, ProfileRow
from hermes_tui.archive.reading import Records
from hermes_tui.archive.repair import verify
from hermes_tui.archive.writing import ArchiveWriter, writing
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import Damaged, ReportProgress, StoreError, UserError
from hermes_tui.model import cells
from hermes_tui.model.columns import model_config, session_of, usage_of
from hermes_tui.model.incoming import IncomingSession, Record
from hermes_tui.model.records import Session
from hermes_tui.readers.agents import AGENTS
from hermes_tui.readers.hermes.changes import digests, find_changes, signs
from hermes_tui.readers.hermes.input_sessions import kept_calls
from hermes_tui.readers.hermes.store import KEPT_VERSION_TABLE, Store
from hermes_tui.sync.alignment import is_within, key_of
from hermes_tui.sync.forgetting import Forgotten
from hermes_tui.sync.identity import notes_key_of
from hermes_tui.sync.importing import Importer, store_whole
from hermes_tui.sync.loop import in_steps
from hermes_tui.sync.messages import header_of
from hermes_tui.sync.sessions import split_prompt
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

_SAMPLES = 24


class KeptState(NamedTuple):
    keeping: bool = True
    database: str = ""
    left_out: str = "[]"
    last_run: float | None = None
    series: int = 0
    copied_up_to: int = 0


def shown_id(stored: int, series: int) -> int:
    """Give the id under which 0.2.0 showed a row: Hermes' own for the current series, and a higher one for others.

    Each database that Hermes had at the path got an even series of ids. The odd one after it was for imported rows.
    """
    return stored - series * SERIES_SIZE if stored // SERIES_SIZE == series else stored + SERIES_SIZE


class KeptCopy:
    """One profile's `kept.db`: Hermes' tables without their constraints, and some whose names begin `kept_`."""

    def __init__(self, path: Path) -> None:
        self.store = Store(path, is_input=True)
        try:
            if any(cells.count(version) > 1 for (version,) in self._rows(KEPT_VERSION_TABLE, "version")):
                raise UserError(_("{path} was written by a newer hermes-tui. Please upgrade.").format(path=path))
            self.store.database.check_indexes()
            counts = self.store.message_counts()
            self.sizes = dict.fromkeys(digests(self.store), 0) | {key: each.rows for key, each in counts.items()}
            self.state = self._state(max((each.last_id for each in counts.values()), default=0))
        except BaseException:
            self.close()
            raise

    def _rows(self, table: str, columns: str) -> list[Any]:
        return self.store.database.salvage(columns, table, "1") if table in self.store.schema.objects else []

    def _state(self, highest_id: int) -> KeptState:
        for keeping, database, left_out, last_run, series, copied in self._rows(
            "kept_state", ", ".join(KeptState._fields)
        ):
            sources: list[str] = []
            with suppress_and_log(ValueError, TypeError):
                sources = sorted(map(str, json.loads(left_out)))
            # Forgetting made an empty copy with the switch off, although nobody had turned it off.
            keeping = bool(keeping) or not (last_run or self.sizes)
            path, time = cells.text(database) or "", cells.moment(last_run)
            return KeptState(keeping, path, json.dumps(sources), time, cells.count(series), cells.count(copied))
        return KeptState(series=highest_id // (2 * SERIES_SIZE) * 2)

    @property
    def is_damaged(self) -> bool:
        return self.store.database.damaged or self.store.database.schema_damaged

    def forgotten(self) -> list[str]:
        return [cells.key(key) for (key,) in self._without_rowid("kept_forgotten", "id")]

    def pictures(self) -> list[tuple[str, str, Path]]:
        """Give each picture's session, its path in the profile's folder, and the copy."""
        folder, rows = self.store.database.path.with_name("pictures"), "session_id, path, file"
        found = (
            (cells.key(key), str(path), str(name)) for key, path, name in self._without_rowid("kept_pictures", rows)
        )
        return [(key, path, folder / name) for key, path, name in found if Path(name).name == name]

    def _without_rowid(self, table: str, columns: str) -> list[Any]:
        with suppress_and_log(Damaged):
            if table in self.store.schema.objects:
                return self.store.database.query(f"SELECT {columns} FROM {table}")
        return []

    def highest_in(self, series: int) -> int:
        with suppress_and_log(Damaged):
            sql = "SELECT ifnull(max(id) - ?1, 0) FROM messages WHERE id BETWEEN ?1 AND ?2"
            return int(self.store.database.query(sql, (series * SERIES_SIZE, (series + 1) * SERIES_SIZE - 1))[0][0])
        return 0

    def cursor(self) -> dict[str, Any]:
        """Describe Hermes' database as of the last copy, so that a sync can tell whether it is another now."""
        base, highest = self.state.series * SERIES_SIZE, self.highest_in(self.state.series)
        ids = [*range(highest, max(0, highest - _SAMPLES), -1), *range(1, highest, highest // _SAMPLES + 1)]
        found = signs(self.store, [base + key for key in ids])
        return {
            "given": max(highest, self.state.copied_up_to),
            "samples": {key - base: sign for key, sign in found.items()},
        }

    def sessions(self, keys: Sequence[str]) -> list[IncomingSession]:
        """Read these sessions. Their messages have the ids and the `kept_` columns of this file."""
        messages, calls = self.store.messages(keys), {key: list[Any]() for key in keys}
        for call in kept_calls(self.store, keys):
            calls.setdefault(call.session, []).append(call)
        found = (session for session, _counts in self.store.incoming(keys))
        return [each._replace(messages=messages.get(each.id, []), calls=calls[each.id]) for each in found]

    def close(self) -> None:
        self.store.close()


_NEAR = 20
"""How many rows may lie between a message and its double."""

Messages = list[tuple[MessageHeader, Record]]


def _without_doubles(records: Sequence[Record]) -> list[Record]:
    """Drop what an import took from a `session_<id>.json` for new, because Hermes had reworded it there."""
    doubles, taken = set[int](), set[int]()
    for at, record in enumerate(records):
        if "timestamp" not in record and record["id"] // SERIES_SIZE % 2:
            key, near = key_of(record), range(max(0, at - _NEAR), min(len(records), at + _NEAR))
            for other in sorted(set(near) - taken, key=lambda other: abs(other - at)):
                twin = records[other]
                if "timestamp" in twin and twin.get("content") != record.get("content") and key.says(key_of(twin)):
                    doubles.add(at)
                    taken.add(other)
                    break
    return [record for at, record in enumerate(records) if at not in doubles]


def _is_false_branch(copy: KeptCopy, session: IncomingSession) -> bool:
    """Tell a file that was wrongly imported as a branch, because Hermes had reworded a prompt or its end."""
    parent, new = model_config(session.columns).get("_branched_from"), [*session.messages]
    if not (isinstance(parent, str) and session.id[:-8] == f"{parent}_") or any("timestamp" in each for each in new):
        return False
    return is_within([*map(key_of, new)], [*map(key_of, copy.store.messages([parent])[parent])])


def _profile_row(file: ArchiveFile, copy: KeptCopy, profile: Profile) -> ProfileRow:
    """Find or add the profile. Its `file_id` is left open, so that the first opening looks whether it has moved."""
    key = notes_key_of(profile)
    with file.writing():
        return (
            next((row for row in file.profiles() if row.notes_key == key), None)
            or file.find_profile(profile.agent, profile.kind, profile.name, profile.location)
            or file.add_profile(
                ProfileRow(
                    *(0, profile.agent, profile.name, profile.kind, profile.location, os.fsencode(file.path), key),
                    keeping=copy.state.keeping,
                    left_out=copy.state.left_out,
                    last_run=copy.state.last_run,
                )
            )
        )


class Upgrade:
    def __init__(self, file: ArchiveFile, copy: KeptCopy, profile: Profile, noted: set[str]) -> None:
        """`noted` are the conversations that the user has pinned or tagged."""
        self._copy = copy
        self._profile = profile
        self._noted = noted
        self.records = Records(file, _profile_row(file, copy, profile).number, AGENTS[profile.agent].columns_of)
        self._series = copy.state.series
        self._in_hermes: dict[str, Session] = {}
        self._is_same_file = False

    def run(self, progress: ReportProgress) -> bool:
        """Move all that can be read safely to the archive's disk, and say whether the copy was sound."""
        copy, done, is_whole = self._copy, 0, True
        self._begin()
        total = sum(copy.sizes.values())
        for step in in_steps(copy.sizes):
            progress(done, total)
            sessions = copy.sessions(step)
            read = sum(len([*each.messages]) for each in sessions)
            is_whole &= (len(sessions), read) == (len(step), sum(copy.sizes[key] for key in step))
            self._add([each for each in sessions if each.id in self._noted or not _is_false_branch(copy, each)])
            done += read
        self._add_pictures()
        file = self.records.file
        if file.no_room or not verify(file):
            raise self._unverified()
        with file.locked():
            file.scrub()  # A commit alone does not reach the disk.
        return is_whole and not copy.is_damaged

    def _unverified(self) -> StoreError:
        file = self.records.file
        return StoreError(file.no_room or _("{path} does not hold what was written to it.").format(path=file.path))

    def _begin(self) -> None:
        """Leave the profile as if the last copy had been a sync."""
        copy, cursor, is_renumbered = self._copy, self._copy.cursor(), False
        with suppress_and_log(StoreError), closing(Store(self._profile.database)) as hermes:
            changes = find_changes(hermes, cursor, {})
            self._in_hermes = hermes.sessions(changes.present & copy.sizes.keys())
            is_renumbered = changes.files == "renumbered"
            if not is_renumbered and changes.files != "damaged":
                self._is_same_file, cursor["inode"] = True, changes.cursor["inode"]
        with writing(self.records) as writer:
            if "highest" in self.records.cursor():  # A sync came first, so the ids below are those of today's file.
                self._series += 2 * is_renumbered
            else:
                writer.set_cursor(cursor)
                # These went while an earlier run lay unfinished.
                lost = set(self.records.session_ids(f"status <= {IN_DOUBT}")) - self._in_hermes.keys()
                writer.update_sessions(lost, f"status = {GONE}", shows=True)
            last_id = max(writer.state.last_id, copy.highest_in(self._series + 1))
            writer.set_state(series=max(writer.state.series, self._series), last_id=last_id, stamp=None)
            for row in map(self.records.session_row, copy.forgotten()):
                if not row.forgotten:
                    writer.put_session(row, row._replace(forgotten=pack(Forgotten()), lasting=0))

    def _messages(self, session: IncomingSession) -> Iterator[tuple[MessageHeader, Record]]:
        for row in _without_doubles([*session.messages]):
            record = {name: cell for name, cell in row.items() if not name.startswith("kept_")}
            record["id"] %= SERIES_SIZE
            fate = LEFT if row.get("kept_vanished") else STAYS
            yield header_of(record)._replace(id=shown_id(row["id"], self._series), fate=fate), record

    def _status(self, session: IncomingSession, messages: Messages) -> int:
        """Choose a status. What Hermes lacks by now is only here, and a poorer version of the rest is not believed."""
        if (theirs := self._in_hermes.get(session.id)) is None:
            return GONE
        is_plain = all(header.fate == STAYS and header.id < SERIES_SIZE for header, _record in messages)
        has_all = theirs.activity.rows and theirs.usage.tokens >= usage_of(session.columns).tokens
        return PRESENT if self._is_same_file and is_plain and has_all else IN_DOUBT

    def _put(self, writer: ArchiveWriter, session: IncomingSession, messages: Messages) -> None:
        status, source = (
            self._status(session, messages),
            session_of(session.id, split_prompt(session)[0], session.tally).source,
        )
        is_kept = status == GONE or (writer.state.keeping and source not in json.loads(writer.state.left_out))
        has_lost = self._copy.is_damaged and len([*session.messages]) < session.tally.rows
        lasting = None if is_kept or not messages else len(messages)
        store_whole(
            writer, session, messages, status=status, lasting=lasting, rows_before_loss=session.tally.rows * has_lost
        )

    def _holds(self, session: IncomingSession, messages: Messages) -> bool:
        stored = self.records.session_record(session.id)
        return (
            stored == split_prompt(session)[0] and [*self.records.messages(session.id, lambda _each: True)] == messages
        )

    def _add(self, sessions: Sequence[IncomingSession]) -> None:
        records, written = self.records, []
        with writing(records) as writer:
            for session in sessions:
                row, messages = records.session_row(session.id), [*self._messages(session)]
                if not (row.record or row.forgotten or records.owners(header.id for header, _record in messages)):
                    self._put(writer, session, messages)
                    written.append((session, messages))
                elif not self._holds(session, messages):
                    numbered = [{**record, "id": header.id} for header, record in messages]
                    Importer(records, set(), 2**62).merge_in(writer, session._replace(messages=numbered))
            writer.add_calls(call for session in sessions for call in session.calls)
        if not all(self._holds(*each) for each in written):
            raise self._unverified()

    def _add_pictures(self) -> None:
        held = set(self.records.session_ids("record IS NOT NULL"))
        pictures = [each for each in self._copy.pictures() if each[0] in held and each[2].exists()]
        for session_id, relative, source in pictures:
            with writing(self.records) as writer:
                writer.add_picture(session_id, relative, source)
            if not os.path.exists(self.records.pictures([session_id]).get(relative, "")):
                raise StoreError(_("There is no permission to read {path}.").format(path=source))
