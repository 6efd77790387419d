"""Keeping the catalogue equal to the database, by re-resolving only the families that changed."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hermes_tui.index.cache_file import AMONG, CacheFile, read_meta, write_meta
from hermes_tui.model.lineage import Lineage
from hermes_tui.model.records import Conversation, Link, Session, latest
from hermes_tui.model.usage import UNKNOWN_KEY, split_by_model
from hermes_tui.readers.database import Damaged
from hermes_tui.readers.hermes.union import Union, UnionStamp
from hermes_tui.system.log import note, tolerating
from hermes_tui.text.fold import fold

VERSION = 8
TABLES = (
    """CREATE TABLE conversations (
        id TEXT PRIMARY KEY, source TEXT, surface TEXT, job TEXT, archived INT, hidden INT, pinned INT, automated INT,
        parts INT, started_at REAL, last_active REAL, cost REAL, tokens REAL, size INT,
        kept INT, copied INT, idle_since REAL, ended_part_since REAL,
        titles TEXT, models TEXT, folders TEXT, forked_from TEXT) WITHOUT ROWID""",
    "CREATE INDEX by_activity ON conversations (last_active, id)",
    # Every keystroke of a search scans the titles, and this is narrower than the table.
    "CREATE INDEX by_titles ON conversations (titles)",
    "CREATE TABLE records (conversation TEXT PRIMARY KEY, record TEXT)",
    """CREATE TABLE sessions (
        id TEXT PRIMARY KEY, conversation TEXT, family TEXT, digest INT, rows INT, last_id INT, inactive REAL)
        WITHOUT ROWID""",
    "CREATE INDEX sessions_by_family ON sessions (family)",
    """CREATE TABLE chains (
        root TEXT PRIMARY KEY, conversation TEXT, parts TEXT, signature TEXT, revision TEXT, last_active REAL,
        rows INT, version INT)""",
    "CREATE INDEX chains_by_conversation ON chains (conversation)",
    "CREATE INDEX chains_by_version ON chains (version)",
    """CREATE TABLE spend (
        conversation TEXT, session TEXT, at REAL, model TEXT, provider TEXT, task TEXT,
        input, output, cache_read, cache_write, reasoning, api_calls, actual, estimated, priced, included, unpriced)""",
    "CREATE INDEX spend_by_conversation ON spend (conversation)",
)
TITLE_SEPARATOR = "\x01"
_OWNER_COLUMNS = {"conversations": "id", "records": "conversation", "chains": "conversation", "spend": "conversation"}
_REBUILD_ABOVE = 1000
_SAMPLE_SIZE = 64
_UNCOMPARED = 0
"""In place of a digest: has the next comparison look at the session again."""


def spend_rows(conversation_id: str, session: Session) -> Iterator[tuple[Any, ...]]:
    """A session's usage by model, then its side tasks. Together they count every stored row once."""
    moment = session.started_at or session.last_active
    for model, usage in split_by_model(session.model or "", session.usage, session.model_usage):
        yield conversation_id, session.id, moment, model, session.provider, "", *usage
    for row in session.side_tasks:
        yield conversation_id, session.id, moment, row.model, session.provider, row.task, *row.usage


def _conversation_row(conversation: Conversation, members: list[Session], link: Link | None) -> tuple[object, ...]:
    def joined(values: Iterable[str | None]) -> str:
        return TITLE_SEPARATOR.join(dict.fromkeys(filter(None, values))).replace("\x00", " ")

    c = conversation
    models = [session.model or UNKNOWN_KEY for session in members]
    models += [row.model or UNKNOWN_KEY for session in members for row in session.model_usage]
    return (
        *(c.id, fold(c.source), fold(c.surface), c.job, c.archived, c.hidden, c.pinned, c.automated, len(c.chain)),
        *(c.started_at, c.last_active, c.usage_total.cost, float(c.usage_total.tokens), c.size),
        *(c.kept, c.copied, c.idle_since, c.ended_part_since),
        fold(joined([session.title for session in reversed(members)])),
        fold(joined(models)),
        fold(joined([session.cwd for session in members])),
        members[0].parent_id if link is Link.BRANCH else members[0].branched_from,
    )


class CatalogueSync:
    def __init__(self, store: Union, file: CacheFile) -> None:
        self._store = store
        self._file = file
        self._digests: tuple[object, dict[str, int]] = (None, {})

    def is_current(self, stamp: UnionStamp) -> bool:
        with self._file.transaction() as connection:
            return read_meta(connection).get("settled_stamp") == [*map(list, stamp)]

    def run(self) -> None:
        stamp = self._store.refresh()
        if self.is_current(stamp):
            return
        settled = stamp.settled
        with self._file.transaction(write=True) as connection:
            meta = read_meta(connection)
            # Read first, so that a write which lands in between is found again next time.
            highest, digests = self._highest_id(), self._store.sessions.digests()
            replaced = self._was_replaced(meta, stamp)
            epoch = os.urandom(6).hex() if replaced else meta["epoch"]
            update = _Update(connection, self._store, digests, epoch, meta.get("version", 0) + 1)
            changed = set() if replaced else self._changed(connection, meta, digests)
            note("catalogue: replaced %s, %d sessions changed", replaced, len(changed))
            if replaced or len(changed) > _REBUILD_ABOVE:
                update.everything(digests)
            else:
                update.families(changed)
                update.families(self._silently_changed(connection))
            version = update.version - (not update.wrote)
            step = max(1, highest // _SAMPLE_SIZE)
            sample = self._fingerprints(range(highest, 0, -step)[: _SAMPLE_SIZE * 2])
            write_meta(
                connection,
                epoch=epoch,
                version=version,
                highest=highest,
                inode=stamp.hermes.inode,
                series=self._store.numbering.series,
                has_hermes=bool(self._store.hermes),
                sample=list(sample.items()),
                settled_stamp=stamp if settled else None,
                damaged=self._store.damaged,
            )
        self._digests = ((epoch, version), digests)
        if update.dropped_text:
            self._file.scrub()

    def take_in_appends(self) -> bool:
        """Redo only the families with new messages, which needs no scan. `run` must follow, for all other changes."""
        stamp = self._store.refresh()
        with self._file.transaction(write=True) as connection:
            meta, highest = read_meta(connection), self._highest_id()
            if highest <= meta.get("highest", highest) or self._was_replaced(meta, stamp):
                return False
            owners = self._owners_above(meta["highest"])
            if owners is None or len(owners) > _REBUILD_ABOVE:
                return False
            update = _Update(connection, self._store, None, meta["epoch"], meta["version"] + 1)
            update.families(owners)
            write_meta(connection, version=update.version, highest=highest, settled_stamp=None)
        if update.dropped_text:
            self._file.scrub()
        return True

    def _highest_id(self) -> int:
        """This and the following look at Hermes' database alone: every change to the kept copy shows in `digests`."""
        if (hermes := self._store.hermes) is None:
            return 0
        try:
            return hermes.messages.highest_id()
        except Damaged:
            return max((activity.last_id for activity in hermes.sessions.activities().values()), default=0)

    def _fingerprints(self, ids: Sequence[int]) -> dict[int, int]:
        return hermes.messages.fingerprints(ids) if (hermes := self._store.hermes) else {}

    def _owners_above(self, row_id: int) -> set[str] | None:
        with tolerating(Damaged):
            return hermes.messages.owners_above(row_id) if (hermes := self._store.hermes) else set()
        return None

    def _was_replaced(self, meta: dict[str, Any], stamp: UnionStamp) -> bool:
        """Copying a file over the old one keeps its inode, so a sample of the rows is compared too."""
        hermes, known = self._store.hermes, [meta.get(key) for key in ("inode", "series", "has_hermes")]
        if known != [stamp.hermes.inode, self._store.numbering.series, bool(hermes)]:
            return True
        if hermes and hermes.messages.has_never_used(meta["highest"]):
            return True
        before = dict(meta["sample"])
        return any(before[row_id] != now for row_id, now in self._fingerprints(list(before)).items())

    def _changed(self, connection: sqlite3.Connection, meta: dict[str, Any], digests: dict[str, int]) -> set[str]:
        state, known = self._digests
        if state != (meta["epoch"], meta["version"]):
            known = dict(connection.execute("SELECT id, digest FROM sessions WHERE digest IS NOT NULL"))
        changed = {key for key, digest in digests.items() if known.get(key) != digest} | (known.keys() - digests.keys())
        return changed | (self._owners_above(meta["highest"]) or set())

    def _silently_changed(self, connection: sqlite3.Connection) -> set[str]:
        """Sessions that lost messages with no trace in their own row."""
        if (hermes := self._store.hermes) is None:
            return set()
        try:
            rows, inactive = hermes.messages.census()
        except Damaged:
            rows, inactive = -1, None
        ((known_rows, known_inactive),) = connection.execute("SELECT total(rows), total(inactive) FROM sessions")
        if rows == known_rows and inactive in (None, known_inactive):
            return set()
        actual = {(key, a.rows, a.last_id, a.inactive_id_sum) for key, a in hermes.sessions.activities().items()}
        known = set(connection.execute("SELECT id, rows, last_id, inactive FROM sessions WHERE rows"))
        return {row[0] for row in actual ^ known}


class _Update:
    def __init__(
        self, connection: sqlite3.Connection, store: Union, digests: dict[str, int] | None, epoch: str, version: int
    ) -> None:
        self._connection = connection
        self._store = store
        self._digests = digests
        self._epoch = epoch
        self.version = version
        self.wrote = False
        self.dropped_text = False

    def everything(self, keys: Iterable[str]) -> None:
        for table in (*_OWNER_COLUMNS, "sessions"):
            self.dropped_text |= self._connection.execute(f"DELETE FROM {table}").rowcount > 0
        self.wrote = True
        for sessions in self._store.sessions.everything(keys):
            self._insert(Lineage(sessions, self._store.messages))

    def families(self, changed: set[str]) -> None:
        if not changed:
            return
        relatives = (
            f"SELECT id, conversation FROM sessions WHERE family IN (SELECT family FROM sessions WHERE id {AMONG})"
        )
        # A session may have left one family and joined another, so both the old and the new ones are redone.
        before = dict(self._connection.execute(relatives, (json.dumps([*changed]),)))
        lineage = self._store.lineage(changed | before.keys())
        before.update(self._connection.execute(relatives, (json.dumps([*lineage.sessions]),)))
        if not before.keys() <= changed | lineage.sessions.keys():
            lineage = self._store.lineage(before.keys() | lineage.sessions.keys())
        owners = json.dumps([*set(before.values())])
        titles = f"SELECT titles FROM conversations WHERE id {AMONG}"
        old_titles = set(self._connection.execute(titles, (owners,)))
        for table, column in _OWNER_COLUMNS.items():
            self._connection.execute(f"DELETE FROM {table} WHERE {column} {AMONG}", (owners,))
        self._connection.execute(f"DELETE FROM sessions WHERE id {AMONG}", (json.dumps([*before]),))
        self._insert(lineage)
        self.dropped_text |= not old_titles <= set(self._connection.execute(titles, (owners,)))

    def _insert(self, lineage: Lineage) -> None:
        self.wrote = True
        rows: dict[str, list[tuple[object, ...]]] = {table: [] for table in (*_OWNER_COLUMNS, "sessions")}
        for conversation in lineage.conversations():
            members = [lineage.sessions[key] for key in conversation.chain + conversation.subagents]
            family = lineage.ancestor_of(conversation.id)
            rows["conversations"].append(_conversation_row(conversation, members, lineage.links.get(conversation.id)))
            rows["records"].append((conversation.id, json.dumps(conversation)))
            for session in members:
                activity = session.hermes_activity or session.activity
                counts = (activity.rows, activity.last_id, activity.inactive_id_sum)
                digest = _UNCOMPARED if self._digests is None else self._digests.get(session.id)
                rows["sessions"].append((session.id, conversation.id, family, digest, *counts))
                rows["spend"] += spend_rows(conversation.id, session)
            helpers = lineage.subagent_chains(conversation.id) if conversation.subagents else []
            for chain in (conversation.chain, *helpers):
                rows["chains"].append(self._chain_row(conversation.id, [lineage.sessions[key] for key in chain]))
            if len(rows["sessions"]) > 2000:
                self._flush(rows)
        self._flush(rows)

    def _chain_row(self, conversation_id: str, parts: list[Session]) -> tuple[object, ...]:
        return (
            parts[0].id,
            conversation_id,
            json.dumps([part.id for part in parts]),
            repr([(part.id, *part.activity) for part in parts]),
            f"{self._epoch}:{sum(part.revision for part in parts)}",
            latest(*(part.last_active for part in parts)) or 0,
            sum(part.activity.rows for part in parts),
            self.version,
        )

    def _flush(self, rows: dict[str, list[tuple[object, ...]]]) -> None:
        for table, values in rows.items():
            if values:
                self._connection.executemany(f"REPLACE INTO {table} VALUES ({','.join('?' * len(values[0]))})", values)
                values.clear()
