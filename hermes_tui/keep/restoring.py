"""Putting kept sessions back into Hermes' database, all in one transaction."""

import time
from collections.abc import Sequence
from itertools import takewhile

from hermes_tui.keep.file import storable
from hermes_tui.model import cells
from hermes_tui.model.appending import Unsafe
from hermes_tui.model.incoming import Columns
from hermes_tui.model.lineage import RESET_REASONS, Lineage
from hermes_tui.model.records import COMPACTED, LIVE, UNDONE, VANISHED, Conversation, Session
from hermes_tui.readers.hermes.hazards import schema_hazard, session_hazard
from hermes_tui.readers.hermes.kept_layout import SERIES_SIZE
from hermes_tui.readers.hermes.session_edits import free_title
from hermes_tui.readers.hermes.transaction import Transaction, writing
from hermes_tui.readers.hermes.union import Union

# Hermes works these out again. The last two are keys into a table that a restored row has no entry in.
_DERIVED = {"display_order", "display_identity", "handoff_state", "tool_names", "system_prompt_hash"}
_MOST_PAGES_HELD = 500_000
_LASTING_ENDS = {"compression", "branched", *RESET_REASONS}


def lost_end(union: Union, session_id: str) -> list[int]:
    """The last messages of a session, where Hermes has only the earlier ones."""
    outline = (row for row in reversed(union.messages.outline(session_id)) if row[2] != UNDONE)
    return [key for key, *_rest in takewhile(lambda row: row[2] == VANISHED, outline)][::-1]


def is_restored(union: Union, tip: Session) -> bool:
    """Whether Hermes has all that the next turn builds on."""
    if not tip.kept:
        return True
    has_rows = tip.hermes_activity is None or tip.hermes_activity.rows > 0
    return has_rows and not lost_end(union, tip.id)


class _Restorer:
    def __init__(self, union: Union, transaction: Transaction, conversation: Conversation) -> None:
        self._union = union
        self._transaction = transaction
        self._conversation = conversation

    def _has(self, session_id: object) -> bool:
        return bool(self._transaction.query("SELECT 1 FROM sessions WHERE id = ?", [session_id]))

    def _insert(self, table: str, row: Columns) -> None:
        self._transaction.insert(table, {name: storable(value) for name, value in row.items() if name not in _DERIVED})

    def restore(self, session: Session) -> bool:
        transaction, key = self._transaction, session.id
        parent = session.parent_id if self._has(session.parent_id) else None
        is_new = not self._has(key)
        if is_new:
            self._add_session(session, parent)
        elif parent:
            sql = "UPDATE sessions SET parent_session_id = ? WHERE id = ? AND parent_session_id IS NULL"
            transaction.query(sql, (parent, key))
        if session.end_reason == "compression" and key != self._conversation.tip:
            transaction.update_session(key, {"ended_at": session.ended_at, "end_reason": session.end_reason})
        if not session.kept:
            return False
        ((present,),) = transaction.query("SELECT count(*) FROM messages WHERE session_id = ?", [key])
        ids = lost_end(self._union, key) if present else self._whole(key)
        if ids and not is_new:
            if key == self._conversation.tip and (
                hazard := session_hazard(transaction.query, transaction.schema, [key])
            ):
                raise Unsafe(hazard)
            transaction.update_session(key, add={"message_count": len(ids)} if present else {})
        self._add_messages(session, ids)
        return is_new or bool(ids)

    def _whole(self, session_id: str) -> list[int]:
        """Not what Hermes itself dropped from the middle, nor what this database would take for a live row."""
        has = self._transaction.schema.columns["messages"].__contains__
        storable_states = {LIVE, *[UNDONE] * has("active"), *[COMPACTED] * has("compacted")}
        states = {key: state for key, _role, state, _odd in self._union.messages.outline(session_id)}
        end = set(lost_end(self._union, session_id))
        return [
            key
            for key in self._union.messages.ids(session_id)
            if states.get(key, LIVE) in storable_states or key in end
        ]

    def _add_session(self, session: Session, parent: str | None) -> None:
        transaction, key, now = self._transaction, session.id, time.time()
        row = self._union.sessions.raw(key) | {
            "id": key,
            "source": session.source,
            "started_at": session.started_at or now,
            "parent_session_id": parent,
            "title": session.title and free_title(transaction, session.title),
            "system_prompt": self._union.sessions.system_prompt(key),
        }
        # Hermes prunes only what has ended and is old. Earlier parts stay while the tip does.
        is_tip, has_heartbeat = key == self._conversation.tip, transaction.schema.has("sessions", "last_activity_at")
        if session.end_reason not in _LASTING_ENDS and (is_tip or not has_heartbeat):
            row |= {"ended_at": None, "end_reason": None}
        elif is_tip or key not in self._conversation.chain:
            row["last_activity_at"] = now
        self._insert("sessions", row)
        kept = self._union.kept
        if kept and transaction.schema.has("session_model_usage", "task"):
            transaction.query("DELETE FROM session_model_usage WHERE session_id = ?", [key])
            for usage in kept.sessions.raw_usage([key]).get(key, ()):
                self._insert("session_model_usage", usage)

    def _keeps_its_ids(self, session_id: str, ids: Sequence[int]) -> bool:
        """Hermes orders by id. One that it has used up and no longer uses is free for its own message."""
        query = self._transaction.query
        ((last,),) = query("SELECT ifnull(max(id), 0) FROM messages WHERE session_id = ?", [session_id])
        in_order = [*ids] == sorted(ids) and all(last < key < SERIES_SIZE for key in ids)
        return in_order and not any(query("SELECT 1 FROM messages WHERE id = ?", [key]) for key in ids)

    def _add_messages(self, session: Session, ids: Sequence[int]) -> None:
        messages, same_ids = self._union.messages, self._keeps_its_ids(session.id, ids)
        moment = session.started_at or time.time()
        for batch in messages.batches(ids, lambda key: [key]):
            rows = messages.raw_rows(batch)
            for row in (rows[key] for key in batch if key in rows):
                moment = cells.moment(row.get("timestamp")) or moment
                own = {"id": row["id"] if same_ids else None, "timestamp": moment, "role": row.get("role") or "user"}
                self._insert(
                    "messages", {"active": 1} | {name: value for name, value in row.items() if value is not None} | own
                )


def restore_sessions(union: Union, conversation: Conversation, lineage: Lineage) -> int:
    """How many sessions Hermes lacked, wholly or in part."""
    members = {*conversation.chain, *conversation.subagents}
    parents_first = [key for _depth, key in lineage.tree(conversation.id) if key in members]
    with writing(union.require_hermes()) as transaction:
        if hazard := schema_hazard(transaction.schema):
            raise Unsafe(hazard)
        # Without a WAL, pages that spill to the file before the commit would lock out our own reading.
        transaction.query(f"PRAGMA cache_size = {_MOST_PAGES_HELD}")
        restorer = _Restorer(union, transaction, conversation)
        return sum(restorer.restore(lineage.sessions[key]) for key in parents_first)
