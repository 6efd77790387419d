"""The one component that adds rows to a state.db."""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from hermes_tui.model import cells
from hermes_tui.model.decode import tool_calls
from hermes_tui.model.records import Row
from hermes_tui.model.runs import (
    END_REASON,
    LEASE_SECONDS,
    PLAIN_CLOSES,
    Charge,
    Moved,
    NewSession,
    Position,
    Unsafe,
    WriteBlocker,
)
from hermes_tui.model.usage import Usage
from hermes_tui.readers.hermes.session_edits import free_title
from hermes_tui.readers.hermes.store import Store
from hermes_tui.readers.hermes.transaction import Transaction, file_blocker, schema_blocker, session_blocker, writing
from hermes_tui.text.i18n import _

_COPIED_COLUMNS = ("codex_reasoning_items", "platform_message_id", "effect_disposition")


def write_blocker(store: Store, chain: Sequence[str] = (), holder: str = "") -> WriteBlocker | None:
    """Find why a turn must not be appended to `chain`, or with no chain, why no session may be added."""
    blocker = file_blocker(store) or schema_blocker(store.schema)
    return blocker or (session_blocker(store.database.query, store.schema, chain, holder) if chain else None)


class HermesWriter:
    def __init__(self, store: Store, holder: str = "", on_wait: Callable[[], None] = lambda: None) -> None:
        self._store = store
        self._holder = holder
        self._on_wait = on_wait

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        with writing(self._store, on_wait=self._on_wait) as transaction:
            if blocker := schema_blocker(transaction.schema):
                raise Unsafe(blocker)
            yield transaction

    @property
    def has_leases(self) -> bool:
        return "session_turn_leases" in self._store.schema.objects

    def claim_lease(self, chain: Sequence[str]) -> None:
        """Hold Hermes off for a turn, where it has leases. Calling again renews the lease."""
        if not self.has_leases:
            return
        with self._transaction() as transaction:
            if blocker := session_blocker(transaction.query, transaction.schema, chain, self._holder):
                raise Unsafe(blocker)
            # To Hermes, a chain whose first parts are only kept begins later.
            root = next(
                (key for key in chain if transaction.query("SELECT 1 FROM sessions WHERE id = ?", [key])), chain[0]
            )
            now = time.time()
            transaction.query(
                "INSERT OR REPLACE INTO session_turn_leases (conversation_id, holder, acquired_at, expires_at)"
                " VALUES (?, ?, ?, ?)",
                (root, self._holder, now, now + LEASE_SECONDS),
            )

    def release_lease(self) -> None:
        if self.has_leases:
            with self._transaction() as transaction:
                transaction.query("DELETE FROM session_turn_leases WHERE holder = ?", (self._holder,))

    def next_timestamp(self, session_id: str) -> float:
        """Give the time now, or later if the session is ahead of the clock: one release replays by timestamp."""
        return _next_timestamp(self._store.database.query, session_id)

    def append(self, at: Position, rows: Sequence[Row], charge: Charge | None = None) -> tuple[Position, list[Row]]:
        """Add rows after `at`, or raise `Moved` or `Unsafe` and add nothing."""
        with self._transaction() as transaction:
            at = self._confirm(transaction, at, prompts_may_wait=True)
            stored = _insert_rows(transaction, at.tip, rows)
            ((end_reason,),) = transaction.query(
                f"SELECT {transaction.schema.column('sessions', 'end_reason')} FROM sessions WHERE id = ?", (at.tip,)
            )
            if rows and end_reason in PLAIN_CLOSES:
                transaction.update_session(at.tip, {"ended_at": None, "end_reason": None})
            if rows:
                _undo_auto_archive(transaction, at.chain)
            if charge:
                _add_charge(transaction, at.tip, charge)
        return _after(at.chain, stored, at), stored

    def charge(self, session_id: str, charge: Charge) -> None:
        """Add the usage of a side task. Where the database has no place for one, it counts towards the session."""
        with self._transaction() as transaction:
            has_tasks = transaction.schema.has("session_model_usage", "task")
            _add_charge(transaction, session_id, charge if has_tasks else charge._replace(task=""))

    def start(
        self, session: NewSession, copies: Sequence[Row] = (), rows: Sequence[Row] = (), charge: Charge | None = None
    ) -> tuple[Position, list[Row]]:
        """Begin a conversation: empty, or as a branch that opens with `copies`. `rows` are its first own turns."""
        with self._transaction() as transaction:
            parent = session.parent_id
            marker = {"_branched_from": parent} if parent else {}
            # Releases without `archived` do not read the marker, and would hide a child as a sub-agent.
            linked = transaction.schema.has("sessions", "archived")
            if not linked or not transaction.query("SELECT 1 FROM sessions WHERE id = ?", (parent,)):
                parent = None
            _insert_session(transaction, session._replace(parent_id=parent), marker)
            stored = _insert_rows(transaction, session.id, [row._replace(uid=None) for row in copies], keep_times=True)
            stored += _insert_rows(transaction, session.id, rows)
            if charge:
                _add_charge(transaction, session.id, charge)
            empty = Position((), 0, transaction.query("SELECT coalesce(max(id), 0) FROM messages")[0][0])
        return _after((session.id,), stored, empty), stored

    def compress(
        self, at: Position, child: NewSession, generation: Sequence[Row], *, own_in_place: bool
    ) -> tuple[Position, list[Row]] | None:
        """Store a compression in the form that this database's Hermes reads, or return None if it has none."""
        in_place = self._store.schema.has("messages", "compacted") and not self._would_reindex_nul(at.tip)
        if self._store.schema.is_own and not (own_in_place and in_place):
            return self._compress_to_child(at, child, generation)
        return self._compact_in_place(at, generation) if in_place else None

    def _would_reindex_nul(self, session_id: str) -> bool:
        """Tell whether an update would index a NUL anew, which only the SQLite that stored it can do."""
        query, schema = self._store.database.query, self._store.schema
        trigger = "SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND sql LIKE '%UPDATE ON messages%trigram%'"
        with_nul = (
            f"SELECT 1 FROM messages WHERE session_id = ? AND {schema.live} AND instr(CAST(content AS BLOB), x'00')"
        )
        return bool(query(trigger) and query(with_nul, [session_id]))

    def _compact_in_place(self, at: Position, generation: Sequence[Row]) -> tuple[Position, list[Row]]:
        with self._transaction() as transaction:
            self._confirm(transaction, at)
            transaction.query(
                "UPDATE messages SET active = 0, compacted = 1 WHERE session_id = ? AND active IS NOT 0", (at.tip,)
            )
            transaction.update_session(at.tip, {"message_count": 0, "tool_call_count": 0})
            stored = _insert_rows(transaction, at.tip, generation, keep_times=True, same_file=True)
        return _after(at.chain, stored, at), stored

    def _compress_to_child(
        self, at: Position, child: NewSession, generation: Sequence[Row]
    ) -> tuple[Position, list[Row]]:
        """Go on in a child session. This is for our own profiles only: Hermes' gateway checks its lineage."""
        with self._transaction() as transaction:
            self._confirm(transaction, at)
            transaction.update_session(at.tip, {"ended_at": time.time(), "end_reason": "compression"})
            _insert_session(transaction, child._replace(parent_id=at.tip), {})
            stored = _insert_rows(transaction, child.id, generation, keep_times=True, same_file=True)
        return _after((*at.chain, child.id), stored, at), stored

    def store_system_prompt(self, session_id: str, prompt: str) -> None:
        with self._transaction() as transaction:
            transaction.query(
                "UPDATE sessions SET system_prompt = ? WHERE id = ?"
                " AND trim(coalesce(system_prompt, ''), char(9, 10, 13, 32)) = ''",
                (prompt, session_id),
            )

    def end(self, session_id: str, reason: str = END_REASON) -> None:
        with self._transaction() as transaction:
            transaction.query(
                "UPDATE sessions SET ended_at = ?, end_reason = ?"
                " WHERE id = ? AND (end_reason IS NULL OR end_reason = ?)",
                (time.time(), reason, session_id, END_REASON),
            )

    def _holds_lease(self, transaction: Transaction) -> bool:
        select = "SELECT 1 FROM session_turn_leases WHERE holder = ? AND expires_at > ?"
        has_leases = "session_turn_leases" in transaction.schema.objects
        return has_leases and bool(transaction.query(select, (self._holder, time.time())))

    def _confirm(self, transaction: Transaction, at: Position, *, prompts_may_wait: bool = False) -> Position:
        """Check that the session still ends at `at`. A prompt of Hermes' that waits for our lease is no change."""
        if blocker := session_blocker(transaction.query, transaction.schema, at.chain, self._holder):
            raise Unsafe(blocker)
        live = transaction.schema.live
        # Both checks go by rowid, so that their cost does not grow with the session.
        newer = transaction.query(
            "SELECT DISTINCT role FROM messages"
            f" WHERE id > ? AND +session_id = ? AND role <> 'session_meta' AND {live}",
            (at.seen_id, at.tip),
        )
        gone = at.last_live_id and not transaction.query(
            f"SELECT 1 FROM messages WHERE id = ? AND {live}", (at.last_live_id,)
        )
        if newer == [("user",)] and self._holds_lease(transaction):
            at, newer = at._replace(has_waiting_prompt=True), []
        if newer or gone or (at.has_waiting_prompt and not prompts_may_wait):
            raise Moved(_("Another program changed this conversation in the meantime."))
        return at


def _after(chain: tuple[str, ...], stored: Sequence[Row], before: Position) -> Position:
    moved = before._replace(last_live_id=stored[-1].id, seen_id=stored[-1].id) if stored else before
    return moved._replace(chain=chain)


def _undo_auto_archive(transaction: Transaction, chain: Sequence[str]) -> None:
    """Bring a chat out of the archive as Hermes does on resuming, unless a person archived a part of it."""
    if transaction.schema.has("sessions", "auto_archived"):
        archived = f"id IN ({','.join('?' * len(chain))}) AND archived"
        if not transaction.query(f"SELECT 1 FROM sessions WHERE {archived} AND NOT ifnull(auto_archived, 0)", chain):
            transaction.query(f"UPDATE sessions SET archived = 0, auto_archived = 0 WHERE {archived}", chain)


def _next_timestamp(query: Callable[[str, Sequence[object]], list[tuple[object, ...]]], session_id: str) -> float:
    ((highest,),) = query("SELECT max(timestamp) FROM messages WHERE session_id = ? AND timestamp < 7e9", (session_id,))
    return max(time.time(), (cells.moment(highest) or 0) + 0.001)


def _insert_session(transaction: Transaction, session: NewSession, config: Mapping[str, object]) -> None:
    transaction.insert(
        "sessions",
        {
            "id": session.id,
            "source": session.source,
            "created_source": session.source,
            "model": session.model,
            "model_config": json.dumps(config) if config else None,
            "system_prompt": session.system_prompt,
            "parent_session_id": session.parent_id,
            "started_at": time.time(),
            "cwd": session.cwd,
            "title": session.title and free_title(transaction, session.title),
        },
    )


def _next_row_id(transaction: Transaction) -> int:
    highest = transaction.query("SELECT max(id) FROM messages")
    if "sqlite_sequence" in transaction.schema.objects:  # It remembers the ids of deleted rows.
        highest += transaction.query("SELECT seq FROM sqlite_sequence WHERE name = 'messages'")
    return max(int(number or 0) for (number,) in highest) + 1


def _insert_rows(
    transaction: Transaction, session_id: str, rows: Sequence[Row], *, keep_times: bool = False, same_file: bool = False
) -> list[Row]:
    stored, timestamp = [], 0.0
    for row in rows:
        if keep_times:
            timestamp = max(timestamp, row.timestamp or 0) or time.time()
        else:
            timestamp = row.timestamp or _next_timestamp(transaction.query, session_id)
        values: dict[str, object] = {**row._asdict(), "id": None, "session_id": session_id, "active": 1}
        values |= {"timestamp": row.timestamp or timestamp if same_file else timestamp}
        # Hermes' triggers would fill these by an UPDATE, which in an upgraded file collides with its search triggers.
        values |= {"message_uid": row.uid or secrets.token_hex(16), "_compressed_summary": row.is_summary}
        if transaction.schema.has("messages", "display_order"):
            values["id"] = values["display_order"] = _next_row_id(transaction)
        if same_file and row.id:
            select = (
                f"SELECT {transaction.schema.select('messages', ' '.join(_COPIED_COLUMNS))} FROM messages WHERE id = ?"
            )
            for original in transaction.query(select, (row.id,)):
                values |= dict(zip(_COPIED_COLUMNS, original, strict=True))
        uid = str(values["message_uid"]) if transaction.schema.has("messages", "message_uid") else None
        stored.append(row._replace(id=transaction.insert("messages", values), timestamp=timestamp, uid=uid))
    if stored:
        calls = sum(len(tool_calls(row.tool_calls)) for row in rows)
        transaction.update_session(
            session_id,
            {"last_activity_at": max(timestamp, time.time())},
            {"message_count": len(rows), "tool_call_count": calls},
        )
    return stored


def _actual_increase(usage: Usage, actual: object, estimated: object) -> dict[str, float]:
    """Work out the rise in the actual cost. It takes the estimate's place, so it has to cover every call."""
    if cells.money(actual):
        return {"actual_cost_usd": usage.cost or 0.0}
    return {"actual_cost_usd": (cells.money(estimated) or 0.0) + (usage.cost or 0.0)} if usage.actual else {}


def _add_charge(transaction: Transaction, session_id: str, charge: Charge) -> None:
    usage, now = charge.usage, time.time()
    amounts = usage.counters
    amounts["estimated_cost_usd"] = usage.cost or 0.0
    status = "unknown" if usage.cost is None else "actual" if usage.actual else "estimated"
    if not charge.task:
        columns = transaction.schema.select(
            "sessions", "actual_cost_usd estimated_cost_usd model billing_provider billing_base_url"
        )
        for actual, estimated, model, provider, base_url in transaction.query(
            f"SELECT {columns} FROM sessions WHERE id = ?", (session_id,)
        ):
            added = amounts | _actual_increase(usage, actual, estimated)
            assigned: dict[str, object] = {"model": model or charge.model, "cost_status": status}
            if not provider and not base_url:
                assigned |= {"billing_provider": charge.provider, "billing_base_url": charge.base_url}
            if not usage.tokens and usage.cost is None and cells.money(estimated):
                del assigned["cost_status"]
            transaction.update_session(session_id, assigned, added)
    if not transaction.schema.has("session_model_usage", "task" if charge.task else "session_id"):
        return
    key = {"session_id": session_id, "model": charge.model, "billing_provider": charge.provider}
    key |= {"billing_base_url": charge.base_url, "billing_mode": "", "task": charge.task}
    key = {name: value for name, value in key.items() if transaction.schema.has("session_model_usage", name)}
    where = " AND ".join(f"{name} = ?" for name in key)
    if not transaction.query(f"SELECT 1 FROM session_model_usage WHERE {where}", [*key.values()]):
        transaction.insert("session_model_usage", {**key, "first_seen": now})
    columns = transaction.schema.select("session_model_usage", "actual_cost_usd estimated_cost_usd")
    if transaction.schema.has("session_model_usage", "actual_cost_usd"):
        costs = transaction.query(f"SELECT {columns} FROM session_model_usage WHERE {where}", [*key.values()])
        amounts |= _actual_increase(usage, *costs[0])
    increments = ", ".join(f"{name} = coalesce({name}, 0) + ?" for name in amounts)
    transaction.query(
        f"UPDATE session_model_usage SET {increments}, cost_status = ?, last_seen = ? WHERE {where}",
        [*amounts.values(), status, now, *key.values()],
    )
