"""Finding what changed in a `state.db`. Hermes keeps no log of changes, so each kind has a cheap sign of its own."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from hermes_tui.errors import Damaged
from hermes_tui.model import cells
from hermes_tui.model.incoming import Changes
from hermes_tui.model.records import RECOVERED_SOURCE
from hermes_tui.model.usage import COUNTER_COLUMNS
from hermes_tui.readers.hermes.store import MessageCounts, Store
from hermes_tui.system.log import suppress_and_log

_TEXTS = (
    *("source", "created_source", "title", "model", "end_reason", "session_key", "cwd", "billing_provider"),
    *("billing_base_url", "parent_session_id", "model_config", "cost_status", "system_prompt_hash"),
)
_COUNTERS = (*COUNTER_COLUMNS, "message_count", "archived", "hidden", "pinned", "transcript_revision", "rewind_count")
_TIMES = ("started_at", "ended_at", "last_activity_at")
_RECENT_ROWS = 300
"""Hermes rewrites the rows of a turn that is under way, and leaves no other trace of that."""
_SAMPLES = 24
_CHECKED_BELOW_BYTES = 10_000_000


def version_of(digest: int | None, counts: MessageCounts, revision: object) -> str:
    return f"{digest} {counts.rows} {counts.last_id} {counts.inactive_id_sum} {cells.count(revision)}"


def counts_in(version: str) -> tuple[MessageCounts, int]:
    """Take a version apart into its counts and Hermes' revision of the transcript."""
    rows, last_id, inactive, revision = map(int, version.split()[1:])
    return MessageCounts(rows, last_id, inactive), revision


def _weighed(present: frozenset[str], counters: Sequence[str]) -> list[str]:
    """Write counters and costs as terms of a sum, each with its own weight so that changes do not cancel out."""
    weights = {name: 7919 + 104729 * at * at for at, name in enumerate(counters)}
    weights |= {"actual_cost_usd": 1000003, "estimated_cost_usd": 1700021}
    return [f"ifnull({name}, 0) * {weight}" for name, weight in weights.items() if name in present]


def _related_sums(store: Store) -> Iterator[str]:
    usage_columns = store.schema.columns["session_model_usage"]
    if {"session_id", "task"} <= usage_columns:
        spent = " + ".join([*_weighed(usage_columns, COUNTER_COLUMNS), "1"])
        yield f"(SELECT total({spent}) FROM session_model_usage WHERE session_id = sessions.id AND task > '')"
    if store.schema.has("messages", "active") and "idx_messages_session_active" in store.schema.objects:
        yield "(SELECT total(id) FROM messages WHERE session_id = sessions.id AND active = 0)"


def digests(store: Store, keys: Sequence[str] | None = None) -> dict[str, int]:
    """Give a number per session that changes with its row, its side tasks, and the undoing of its messages.

    SQLite folds each row into two cells, because handing thirty to Python would take twice as long.
    """
    present = store.schema.columns["sessions"]
    texts = [name for name in _TEXTS if name in present]
    numbers = [*_weighed(present, _COUNTERS), *(f"ifnull({name}, 0)" for name in _TIMES if name in present), "0"]
    select = (
        f"rowid, id, CAST(printf('{'%s|' * len(texts)}', {', '.join([*texts, '0'])}) AS BLOB), {' + '.join(numbers)}"
    )
    condition, values = ("1", []) if keys is None else cells.among("id", keys)
    try:
        sql = f"SELECT {' + '.join([select, *_related_sums(store)])} FROM sessions WHERE {condition}"
        rows = store.database.query(sql, values)
    except Damaged:
        rows = store.database.salvage(select, "sessions", condition, values)
    return {cells.key(key, rowid): zlib.crc32(text or b"") ^ hash(number or 0) for rowid, key, text, number in rows}


def _checksum(value: object) -> int:
    return zlib.crc32(repr(value).encode(errors="replace"))


def signs(store: Store, ids: Sequence[int]) -> dict[int, list[int]]:
    """Give checksums of each row's place, time and opening: enough to tell whether an id still means one message."""
    timestamp = store.schema.column("messages", "timestamp")
    select = f"SELECT id, session_id, role, {timestamp}, substr(CAST(content AS BLOB), 1, 200) FROM messages"
    rows = store.database.query_by_rowid(select, ids)
    return {key: [*map(_checksum, ((owner, role), time, opening))] for key, owner, role, time, opening in rows}


def _is_renumbered(store: Store, cursor: Mapping[str, Any], given: int | None) -> bool:
    """Whether message ids are being given out again, which only an older or a new file does."""
    if given is not None and given < cursor.get("given", 0):
        return True
    before = cursor.get("samples", {})
    # A message's text may have been edited, or its time, but hardly both.
    return not store.database.damaged and any(
        place != before[key][0] or (time != before[key][1] and opening != before[key][2])
        for key, (place, time, opening) in signs(store, [*before]).items()
    )


def _recent(store: Store, ids: Sequence[int]) -> dict[int, tuple[str, int]]:
    """Give each row's session, and a checksum of its cells; of a very long text, only of its start and length."""
    others = store.schema.every_column("messages")[1].replace(', "content"', "")
    content = "substr(CAST(content AS BLOB), 1, 20000), length(CAST(content AS BLOB))"
    rows = store.database.query_by_rowid(f"SELECT session_id, {others}, {content} FROM messages", ids)
    return {row[1]: (cells.key(row[0]), _checksum(row)) for row in rows}


def _row_counts(store: Store, after_id: int) -> tuple[int, list[float], list[float], set[str]]:
    """Give the highest id; the number of rows and the sum of inactive ids, of all and of the new; the new rows' owners.

    All come from one statement, so that they agree while Hermes writes.
    """
    in_digests = not store.schema.has("messages", "active") or "idx_messages_session_active" in store.schema.objects
    inactive = "0" if in_digests else "total(id * (active IS 0))"
    whole = f"(SELECT count(*) FROM messages), {'0' if in_digests else f'(SELECT {inactive} FROM messages)'}"
    (_none, highest, *all_rows), *new = store.database.query(
        f"SELECT NULL, (SELECT ifnull(max(id), 0) FROM messages), {whole} UNION ALL"
        f" SELECT session_id, 0, count(*), {inactive} FROM messages WHERE id > ? GROUP BY +session_id",
        (after_id,),
    )
    added = [sum(row[2] for row in new), sum(row[3] for row in new)]
    return highest, all_rows, added, {cells.key(row[0]) for row in new}


def _placeholders(store: Store) -> set[str]:
    """Find the sessions for which `hermes sessions recover` has made up a row."""
    condition = f"{store.schema.column('sessions', 'source')} = ?"
    return {cells.key(key) for (key,) in store.database.salvage("id", "sessions", condition, [RECOVERED_SOURCE])}


def _time_of(store: Store, end: Literal["min", "max"]) -> float:
    """Give the time of the first or the last message."""
    timestamp = store.schema.column("messages", "timestamp")
    with suppress_and_log(Damaged):
        for (cell,) in store.database.query(
            f"SELECT {timestamp} FROM messages WHERE id = (SELECT {end}(id) FROM messages)"
        ):
            return cells.moment(cell) or 0
    return 0


def find_changes(store: Store, cursor: Mapping[str, Any], versions: Mapping[str, str | None]) -> Changes:
    """Compare a database with the cursor of the last look, and with the versions of the sessions then present."""
    database, stamp = store.database, store.database.stamp()
    given, is_other_file = store.last_id_given(), cursor.get("inode") != stamp.inode
    if database.damage.found_at() and (is_other_file or stamp.size < _CHECKED_BELOW_BYTES):
        database.is_damaged()  # This lifts the mark from a file that has been repaired.
    if stamp.size < _CHECKED_BELOW_BYTES:
        database.check_indexes(again=True)
    is_renumbered = _is_renumbered(store, cursor, given)
    before = {} if is_renumbered else cursor
    highest, totals, grown, is_counted = before.get("highest", 0), None, set[str](), False
    with suppress_and_log(Damaged):
        highest, totals, added, grown = _row_counts(store, before.get("highest", 2**63 - 1))
        is_counted = [whole - new for whole, new in zip(totals, added, strict=True)] == before.get("census")
    now = digests(store)
    changed = grown | {key for key, digest in now.items() if not (versions.get(key) or "").startswith(f"{digest} ")}
    present = now.keys() | grown
    if not is_counted or not present >= versions.keys():
        if versions and not present >= versions.keys():
            database.check_indexes(again=True)  # A damaged index must not pass for a deletion.
            now = digests(store) if database.hides_rows else now
        counts = store.message_counts()
        present = now.keys() | counts.keys()
        changed |= {
            key
            for key in present
            if not (known := versions.get(key))
            or known.split()[0] != str(now.get(key))
            or counts_in(known)[0][:3] != counts.get(key, MessageCounts())[:3]
        }
    latest, checksums = range(highest, max(0, highest - _RECENT_ROWS), -1), before.get("recent", {})
    recent = _recent(store, [*{*latest, *checksums}])
    edited = {owner for key, (owner, checksum) in recent.items() if checksums.get(key, checksum) != checksum}
    # A file that is copied in may get the old one's inode. Whoever deletes every chat has only newer ones afterwards.
    is_other_file |= (
        bool(versions) and present.isdisjoint(versions) and 0 < _time_of(store, "min") < cursor.get("last_time", 0)
    )
    placeholders = _placeholders(store)
    is_recovered = not placeholders.difference(cursor.get("placeholders", ())).isdisjoint(changed & versions.keys())
    is_damaged = database.damaged or database.damage.found_at() is not None
    after = {
        "inode": stamp.inode,
        "given": before.get("given", 0) if given is None else given,
        "highest": highest,
        "last_time": _time_of(store, "max"),
        "census": totals,
        "placeholders": sorted(placeholders),
        "recent": {key: recent[key][1] for key in latest if key in recent},
        "samples": signs(store, [*latest[:_SAMPLES], *range(1, highest, highest // _SAMPLES + 1)]),
        "message_columns": [
            *dict.fromkeys([*store.schema.every_column("messages")[0], *cursor.get("message_columns", ())])
        ],
    }
    changes = Changes(after, present, sorted((changed | edited) & present), edited)
    if is_renumbered or is_damaged:
        return changes._replace(files="renumbered" if is_renumbered else "damaged")
    return changes._replace(files="replaced" if is_other_file or is_recovered else "same")
