"""Bringing the index's conversations up to date with the archive, by resolving again the families that changed."""

import json
import sqlite3
from collections.abc import Collection, Iterable
from operator import itemgetter

from hermes_tui.archive.reading import Records
from hermes_tui.index.catalogue import TITLE_SEPARATOR, Catalogue
from hermes_tui.index.text.text_index import drop_documents
from hermes_tui.model.lineage import Lineage
from hermes_tui.model.records import Conversation, Link, Session, latest
from hermes_tui.model.usage import UNKNOWN_KEY
from hermes_tui.system.log import note
from hermes_tui.system.sqlite import AMONG
from hermes_tui.text.fold import fold

_SESSIONS_AT_ONCE = 2000
_PUT_CHAIN = """
    INSERT INTO chains (profile, root, conversation, parts, signature, revision, last_active, rows)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
    ON CONFLICT DO UPDATE
    SET (conversation, parts, signature, revision, last_active, rows) = (?3, ?4, ?5, ?6, ?7, ?8)"""


def _joined(values: Iterable[str | None]) -> str:
    return fold(TITLE_SEPARATOR.join(dict.fromkeys(filter(None, values))).replace("\x00", " "))


def _conversation_row(c: Conversation, members: list[Session], link: Link | None) -> tuple[object, ...]:
    models = [session.model or UNKNOWN_KEY for session in members]
    models += [row.model or UNKNOWN_KEY for session in members for row in session.model_usage]
    return (
        *(c.id, fold(c.source), fold(c.surface), c.job, c.archived, c.hidden, c.pinned, c.automated, len(c.chain)),
        *(c.started_at, c.last_active, c.usage_total.cost, float(c.usage_total.tokens), c.size),
        *(c.kept, c.copied, c.deleted, c.incomplete, c.idle_since, c.ended_part_since),
        _joined(session.title for session in reversed(members)),
        _joined(models),
        _joined(session.cwd for session in members),
        members[0].parent_id if link is Link.BRANCH else members[0].branched_from,
        False,
    )


class _Update:
    def __init__(self, connection: sqlite3.Connection, records: Records, epoch: int) -> None:
        self._connection = connection
        self._records = records
        self._profile = records.profile
        self._epoch = epoch
        self.dropped_text = False

    def _indexed_relatives(self, ids: Collection[str]) -> dict[str, str]:
        own = f"FROM sessions WHERE profile = {self._profile}"
        sql = f"SELECT id, conversation {own} AND family IN (SELECT family {own} AND id {AMONG})"
        return dict(self._connection.execute(sql, (json.dumps([*ids]),)))

    def families(self, changed: set[str]) -> set[str]:
        """Resolve these sessions' families again. Returns all the sessions that this covered."""
        # A session may have left one family and joined another, so both the old and the new ones are redone.
        covered, before = set[str](), dict[str, str]()
        while not covered >= changed:
            covered = self._records.relatives(changed)
            before = self._indexed_relatives(covered)
            changed = covered | before.keys()
        execute, owners = self._connection.execute, (json.dumps([*set(before.values())]),)
        own = f"profile = {self._profile} AND"
        titles = f"SELECT titles FROM conversations WHERE {own} id {AMONG}"
        old_titles = set(execute(titles, owners))
        execute(f"DELETE FROM conversations WHERE {own} id {AMONG}", owners)
        execute(f"DELETE FROM sessions WHERE {own} id {AMONG}", (json.dumps([*before]),))
        for table in ("records", "usage", "twins"):
            execute(f"DELETE FROM {table} WHERE {own} conversation {AMONG}", owners)
        execute(f"UPDATE chains SET conversation = NULL, signature = '' WHERE {own} conversation {AMONG}", owners)
        self._insert(self._records.lineage(covered))
        self.dropped_text |= not old_titles <= set(execute(titles, owners))
        return covered

    def _insert(self, lineage: Lineage) -> None:
        rows: dict[str, list[tuple[object, ...]]] = {"conversations": [], "records": [], "sessions": [], "twins": []}
        chains = []
        for conversation in lineage.conversations():
            key, family = conversation.id, lineage.ancestor_of(conversation.id)
            members = [lineage.sessions[each] for each in conversation.chain + conversation.subagents]
            rows["conversations"].append(_conversation_row(conversation, members, lineage.links.get(key)))
            rows["records"].append((key, json.dumps(conversation), None, None, None))
            rows["sessions"] += [(session.id, key, family, session.title) for session in members]
            rows["twins"] += [(key, *twin) for session in members for twin in session.twins]
            for chain in (conversation.chain, *(lineage.subagent_chains(key) if conversation.subagents else ())):
                chains.append(self._chain_row(conversation, [lineage.sessions[each] for each in chain]))
        for table, values in rows.items():
            if values:
                sql = f"REPLACE INTO {table} VALUES ({self._profile}{', ?' * len(values[0])})"
                self._connection.executemany(sql, values)
        # Numbered in the order in which they will be indexed, their rows fill the pages of every table.
        self._connection.executemany(_PUT_CHAIN, sorted(chains, key=itemgetter(-2), reverse=True))

    def _chain_row(self, conversation: Conversation, parts: list[Session]) -> tuple[object, ...]:
        revision = f"{self._epoch:x} {sum(part.edits for part in parts)}"
        has_text = not conversation.deleted and any(part.revision for part in parts)
        signature = " ".join([revision, *(f"{part.revision}:{part.activity.rows}" for part in parts)]) * has_text
        return (
            *(
                self._profile,
                parts[0].id,
                conversation.id,
                json.dumps([part.id for part in parts]),
                signature,
                revision,
            ),
            latest(*(part.last_active for part in parts)) or 0,
            sum(part.activity.rows for part in parts),
        )


def derive(catalogue: Catalogue, records: Records, newest: int | None = None) -> None:
    """Take in the archive's changes. What has gone, or is in the trash, leaves the text index at once.

    With `newest`, an index that has nothing of the profile gets only so many sessions, and stays behind.
    """
    profile = catalogue.profile
    with catalogue.file.transaction(write=True) as connection, records.file.transaction():
        state, uid, known = records.state(), records.file.uid(), catalogue.version()
        if is_partial := bool(newest and not known):
            waiting = records.session_ids(f"1 ORDER BY last_time DESC LIMIT {newest}")
        elif known and known[:2] == (uid, state.epoch) and known[2] <= state.change:
            waiting = records.session_ids("change > ?", known[2])
        else:
            indexed = connection.execute("SELECT id FROM sessions WHERE profile = ?", (profile,))
            waiting = [*records.session_ids("1 ORDER BY last_time DESC"), *(key for (key,) in indexed)]
        note("index: %d sessions changed", len(waiting))
        update = _Update(connection, records, state.epoch)
        while waiting:
            covered = update.families(set(waiting[:_SESSIONS_AT_ONCE]))
            waiting = [key for key in waiting if key not in covered]
        drop_documents(connection, profile)
        connection.execute(
            "INSERT INTO profiles (number, archive, epoch, change) VALUES (?1, ?2, ?3, ?4)"
            " ON CONFLICT DO UPDATE SET (archive, epoch, change) = (?2, ?3, ?4)",
            (profile, uid, 0 if is_partial else state.epoch, state.change),
        )
    if update.dropped_text:
        catalogue.file.scrub()
