"""Renaming, pinning, archiving and restoring sessions, by Hermes' rules so that Hermes sees them."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hermes_tui.errors import UserError
from hermes_tui.model import cells
from hermes_tui.model.columns import Columns, state_of
from hermes_tui.model.lineage import RESET_REASONS
from hermes_tui.model.records import COMPACTED, LIVE, UNDONE, Conversation, Session
from hermes_tui.model.runs import Unsafe
from hermes_tui.readers.hermes.store import Store
from hermes_tui.readers.hermes.transaction import Transaction, schema_blocker, session_blocker, writing
from hermes_tui.text.i18n import _

Flags = Mapping[str, Mapping[str, object]]
MAX_TITLE = 100
_TIMEOUT_SECONDS = 15
_PROTECTED_TITLE = "Bot Chat"
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ufff9-\ufffc]"
)


def clean_title(title: str) -> str | None:
    cleaned = " ".join(_INVISIBLE.sub("", title).split())
    if len(cleaned) > MAX_TITLE:
        raise UserError(_("A title can have at most {limit} characters.").format(limit=MAX_TITLE))
    return cleaned or None


def free_title(transaction: Transaction, title: str) -> str:
    """Give `title` if no session has it, or else the next free `title #N`."""
    base, number = re.sub(r" #\d+$", "", title)[: MAX_TITLE - 8], 1
    title = title[:MAX_TITLE]
    while transaction.query("SELECT 1 FROM sessions WHERE title = ?", (title,)):
        number += 1
        title = f"{base} #{number}"
    return title


def set_titles(store: Store, titles: dict[str, str | None]) -> None:
    """Give sessions these titles, all or none."""
    with writing(store, _TIMEOUT_SECONDS) as transaction:
        hidden = transaction.schema.column("sessions", "hidden", "0")
        for session_id in titles:
            if not transaction.query("SELECT 1 FROM sessions WHERE id = ?", (session_id,)):
                raise UserError(_("This conversation's record is missing or damaged, so it cannot be renamed."))
            protected = f"SELECT 1 FROM sessions WHERE id = ? AND title = ? AND {hidden}"
            if transaction.query(protected, (session_id, _PROTECTED_TITLE)):
                raise UserError(_("Hermes finds this conversation by its title, so it cannot be renamed."))
            transaction.update_session(session_id, {"title": None})
        for session_id, title in titles.items():
            if transaction.query("SELECT 1 FROM sessions WHERE title = ?", (title,)):
                raise UserError(_("Another conversation is already called “{title}”.").format(title=title))
            transaction.update_session(session_id, {"title": title, "title_source": title and "user"})


def set_flags(store: Store, wanted: Flags) -> Flags:
    """Set columns such as `pinned`, by session, all or none. Returns what they were."""
    before = {}
    with writing(store, _TIMEOUT_SECONDS) as transaction:
        for session_id, flags in wanted.items():
            columns = transaction.schema.select("sessions", " ".join(("title", *flags)))
            for title, *old in transaction.query(f"SELECT {columns} FROM sessions WHERE id = ?", (session_id,)):
                before[session_id] = dict(zip(flags, old, strict=True))
                unchanged = {"hidden"} if title == _PROTECTED_TITLE else set()
                transaction.update_session(session_id, {name: flags[name] for name in flags.keys() - unchanged})
    return before


# Hermes works these out again. The last two are keys into a table that a restored row has no entry in.
_DERIVED = {"display_order", "display_identity", "handoff_state", "tool_names", "system_prompt_hash"}
_LASTING_ENDS = {"compression", "branched", *RESET_REASONS}
_OWN_IDS_BELOW = 10**10


class Restorable(NamedTuple):
    session: Session
    columns: Columns
    usage: Sequence[Columns]
    messages: Callable[[bool], Iterable[Columns]]
    """Gives them all, or with True only those at the end that Hermes has lost."""


class _Restorer:
    def __init__(self, transaction: Transaction, conversation: Conversation) -> None:
        self._transaction = transaction
        self._conversation = conversation

    def _has(self, session_id: object) -> bool:
        return bool(self._transaction.query("SELECT 1 FROM sessions WHERE id = ?", [session_id]))

    def _insert(self, table: str, row: Columns) -> None:
        self._transaction.insert(table, {name: cell for name, cell in row.items() if name not in _DERIVED})

    def restore(self, wanted: Restorable) -> bool:
        transaction, session = self._transaction, wanted.session
        key, parent = session.id, session.parent_id if self._has(session.parent_id) else None
        if is_new := not self._has(key):
            self._add_session(wanted, parent)
        elif parent:
            sql = "UPDATE sessions SET parent_session_id = ? WHERE id = ? AND parent_session_id IS NULL"
            transaction.query(sql, (parent, key))
        if session.end_reason == "compression" and key != self._conversation.tip:
            transaction.update_session(key, {"ended_at": session.ended_at, "end_reason": session.end_reason})
        if not session.kept:
            return False
        ((present,),) = transaction.query("SELECT count(*) FROM messages WHERE session_id = ?", [key])
        # A database without these columns would take every row for a live one.
        has = transaction.schema.columns["messages"].__contains__
        storable = {LIVE, *[UNDONE] * has("active"), *[COMPACTED] * has("compacted")}

        def rows() -> Iterable[Columns]:
            return (row for row in wanted.messages(bool(present)) if state_of(row) in storable)

        ids = [row["id"] for row in rows()]
        if ids and not is_new:
            if key == self._conversation.tip and (
                blocker := session_blocker(transaction.query, transaction.schema, [key])
            ):
                raise Unsafe(blocker)
            transaction.update_session(key, add={"message_count": len(ids)} if present else {})
        self._add_messages(session, rows(), same_ids=self._keeps_its_ids(key, ids))
        return is_new or bool(ids)

    def _add_session(self, wanted: Restorable, parent: str | None) -> None:
        transaction, session, now = self._transaction, wanted.session, time.time()
        row = {
            **wanted.columns,
            "id": session.id,
            "source": session.source,
            "started_at": session.started_at or now,
            "parent_session_id": parent,
            "title": session.title and free_title(transaction, session.title),
        }
        # Hermes prunes only what has ended and is old. Earlier parts stay while the tip does.
        is_tip, has_heartbeat = (
            session.id == self._conversation.tip,
            transaction.schema.has("sessions", "last_activity_at"),
        )
        if session.end_reason not in _LASTING_ENDS and (is_tip or not has_heartbeat):
            row |= {"ended_at": None, "end_reason": None}
        elif is_tip or session.id not in self._conversation.chain:
            row["last_activity_at"] = now
        self._insert("sessions", row)
        if transaction.schema.has("session_model_usage", "task"):
            transaction.query("DELETE FROM session_model_usage WHERE session_id = ?", [session.id])
            for usage in wanted.usage:
                self._insert("session_model_usage", {**usage, "session_id": session.id})

    def _keeps_its_ids(self, session_id: str, ids: Sequence[int]) -> bool:
        """Tell whether messages can have their old ids: Hermes orders by id, and does not give one out twice."""
        query = self._transaction.query
        ((last,),) = query("SELECT ifnull(max(id), 0) FROM messages WHERE session_id = ?", [session_id])
        in_order = [*ids] == sorted(ids) and all(last < key < _OWN_IDS_BELOW for key in ids)
        return in_order and not any(query("SELECT 1 FROM messages WHERE id = ?", [key]) for key in ids)

    def _add_messages(self, session: Session, rows: Iterable[Columns], *, same_ids: bool) -> None:
        moment = session.started_at or time.time()
        for row in rows:
            moment = cells.moment(row.get("timestamp")) or moment
            own = {"id": row["id"] if same_ids else None, "session_id": session.id, "timestamp": moment}
            self._insert("messages", {"active": 1, "role": "user", **row, **own})


def restore_sessions(store: Store, conversation: Conversation, parents_first: Sequence[Restorable]) -> int:
    """Put back what Hermes lacks of a conversation, and count the sessions that gained something."""
    with writing(store) as transaction:
        if blocker := schema_blocker(transaction.schema):
            raise Unsafe(blocker)
        return sum(map(_Restorer(transaction, conversation).restore, parents_first))
