"""Reading `sessions`, and what belongs to each session."""

import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from hermes_tui.model import cells
from hermes_tui.model.payload import parse_json
from hermes_tui.model.records import RECOVERED_SOURCE, MessageTally, Session, latest
from hermes_tui.model.usage import COUNTER_COLUMNS, ModelUsage, Usage, with_cost
from hermes_tui.readers.database import Cells, Damaged, Database
from hermes_tui.readers.hermes.schema import Schema
from hermes_tui.system.log import tolerating
from hermes_tui.text.safe import valid_unicode

_COUNTERS = " ".join(COUNTER_COLUMNS)
_USAGE = f"{_COUNTERS} actual_cost_usd estimated_cost_usd cost_status"
_TEXTS = "source created_source title model end_reason session_key cwd billing_provider billing_base_url"
_COLUMNS = (
    f"id parent_session_id model_config started_at ended_at last_activity_at archived hidden pinned "
    f"tool_call_count transcript_revision {_TEXTS} {_USAGE}"
)
SESSION_COLUMNS = frozenset(_COLUMNS.split())
"""Those that we read."""
_MARKERS = ("_delegate_from", "_branched_from", "_reset_from")
_VOICE_TASK = "voice_chat"
"""No side task, despite its name: the session's own counters include it."""
_KEYS_PER_QUERY = 500
_SESSIONS_PER_GROUP = 2000
LOOKUP_INDEXES = {"idx_messages_session", "idx_sessions_parent"}


def _usage(values: Sequence[object]) -> Usage:
    *counts, actual, estimated, status = values
    return with_cost(Usage(*map(cells.count, counts)), cells.money(actual), cells.money(estimated), cells.text(status))


def _markers(cell: object) -> list[str | None]:
    text = cells.text(cell)
    config = parse_json(text) if text and "_from" in text else None
    if not isinstance(config, dict):
        return [None, None, None]
    return [value if isinstance(value := config.get(marker), str) else None for marker in _MARKERS]


def _session(row: Cells, activities: dict[str, MessageTally], usages: dict[str, list[ModelUsage]]) -> Session:
    rowid, raw_id, parent, config, started, ended, heartbeat, archived, hidden, pinned, calls, revision, *rest = row
    remaining = iter(rest)
    texts = map(cells.text, islice(remaining, len(_TEXTS.split())))
    source, created, title, model, end_reason, session_key, cwd, provider, base_url = texts
    session_id, source = cells.key(raw_id, rowid), source or "unknown"
    delegate_from, branched_from, reset_from = _markers(config)
    return Session(
        id=session_id,
        source=source,
        surface=(created or source) if source == "local" else source,
        parent_id=None if parent is None else cells.key(parent),
        title=title if title and title.strip() else None,
        model=model,
        started_at=cells.moment(started),
        ended_at=cells.moment(ended),
        end_reason=end_reason,
        session_key=session_key,
        delegate_from=delegate_from,
        branched_from=branched_from,
        reset_from=reset_from,
        cwd=cwd,
        provider=provider,
        base_url=base_url,
        archived=cells.flag(archived),
        hidden=cells.flag(hidden),
        pinned=cells.flag(pinned),
        usage=_usage([*remaining]),
        model_usage=tuple(usages.get(session_id, ())),
        tool_calls=cells.count(calls),
        revision=cells.count(revision),
        heartbeat=cells.moment(heartbeat),
        activity=activities.get(session_id, MessageTally()),
    )


def _weighed(present: frozenset[str], counters: str) -> list[str]:
    """Counters and costs as terms of a sum, each with its own weight so that changes do not cancel out."""
    weights = {name: 7919 + 104729 * at * at for at, name in enumerate(counters.split())}
    weights |= {"actual_cost_usd": 1000003, "estimated_cost_usd": 1700021}
    return [f"ifnull({name}, 0) * {weight}" for name, weight in weights.items() if name in present]


def _batches(keys: Iterable[str]) -> Iterator[list[str]]:
    listed = list(keys)
    for start in range(0, len(listed), _KEYS_PER_QUERY):
        yield listed[start : start + _KEYS_PER_QUERY]


class NameTest(NamedTuple):
    condition: str
    """SQL, in which `{title}` stands for that column."""
    values: Sequence[object]


class SessionReader(ABC):
    """What is read alike from one file and from the union of two."""

    @abstractmethod
    def by_id(self, keys: Iterable[str]) -> list[Session]: ...

    @abstractmethod
    def relatives(self, keys: Sequence[str]) -> set[str]:
        """These sessions, their parents and their children."""

    @abstractmethod
    def everything(self, keys: Iterable[str]) -> Iterator[list[Session]]:
        """Every session, in groups of whole families. `keys` are those of `digests`.

        One is made up for each group of messages whose session row is gone.
        """

    @abstractmethod
    def recently_active(self, wanted: int) -> set[str]:
        """A quick guess that needs no scan."""

    @abstractmethod
    def digests(self) -> dict[str, int]: ...

    @abstractmethod
    def passing(self, test: NameTest) -> list[str]: ...

    @abstractmethod
    def system_prompt(self, session_id: str) -> str | None: ...

    @abstractmethod
    def raw(self, session_id: str) -> dict[str, object]:
        """Every column of a session's row, by name."""

    def families(self, keys: Iterable[str]) -> list[Session]:
        """These sessions and all that are connected to them through parents and children."""
        known = set(keys)
        frontier = set(known)
        while frontier:
            frontier = {key for batch in _batches(frontier) for key in self.relatives(batch)} - known
            known |= frontier
        return self.by_id(known)

    def in_families(self, keys: Iterable[str], done: set[str], sound: Callable[[], bool]) -> Iterator[list[Session]]:
        """Groups of families, for as long as the file is `sound`. `done` gains the sessions that were given."""
        waiting = (key for key in keys if key not in done)
        while sound() and (group := set(islice(waiting, _SESSIONS_PER_GROUP))):
            sessions = [session for session in self.families(group) if session.id not in done]
            if sound():
                done.update(group, (session.id for session in sessions))
                yield sessions

    def named(self, name: str) -> list[str]:
        """The ids that a name may stand for: an exact id, else a title, else an id prefix or a title in any case."""
        name = valid_unicode(name)
        if self.by_id([name]):
            return [name]
        tests = (
            NameTest("{title} = ?", [name]),
            NameTest("id >= ? AND id < ?", [name, name + "\U0010ffff"]),
            NameTest("{title} = ? COLLATE NOCASE", [name]),
            NameTest("substr({title}, 1, ?) = ? COLLATE NOCASE", [len(name) + 2, f"{name} #"]),
        )
        return next(filter(None, map(self.passing, tests if name else ())), [])


class Sessions(SessionReader):
    def __init__(self, database: Database, schema: Schema) -> None:
        self._database = database
        self._schema = schema

    def _rows(self, columns: str, condition: str = "1", values: Sequence[object] = ()) -> list[Cells]:
        return self._database.salvage(columns, "sessions", condition, values)

    def activities(self, condition: str = "1", values: Sequence[object] = ()) -> dict[str, MessageTally]:
        timestamp = self._schema.column("messages", "timestamp")
        inactive = "total(id * (active IS 0))" if self._schema.has("messages", "active") else "0.0"
        select = f"SELECT session_id, count(*), max(id), max({timestamp}), {inactive} FROM messages"
        try:
            source = f"{select} NOT INDEXED" if self._database.hides_rows else select
            rows = self._database.query(f"{source} WHERE {condition} GROUP BY 1", values)
        except Damaged:
            rows = self._activities_despite_damage(select, condition, values)
        found = {}
        for raw_id, count, last_id, newest, inactive_sum in rows:
            session_id = cells.key(raw_id)
            last_time = cells.moment(newest) if type(newest) is float else None
            found[session_id] = MessageTally(
                count, last_id, last_time or self._last_readable_time(session_id), inactive_sum
            )
        return found

    def _activities_despite_damage(self, select: str, condition: str, values: Sequence[object]) -> list[Cells]:
        with tolerating(Damaged):
            return self._database.query(f"{select} NOT INDEXED WHERE {condition} GROUP BY 1", values)
        timestamp = self._schema.column("messages", "timestamp")
        with tolerating(Damaged):
            from_index = f"SELECT session_id, count(*), max(id), max({timestamp}), 0.0 FROM messages"
            return self._database.query(f"{from_index} WHERE {condition} GROUP BY 1", values)
        rows = self._database.salvage(f"session_id, id, {timestamp}", "messages", condition, values)
        by_owner: dict[object, Cells] = {}
        for owner, row_id, written in sorted(rows, key=lambda row: row[1]):
            by_owner[owner] = (owner, by_owner.get(owner, (owner, 0))[1] + 1, row_id, written, 0.0)
        return list(by_owner.values())

    def _last_readable_time(self, session_id: str) -> float | None:
        condition, values = cells.among("session_id", [session_id])
        select = f"SELECT {self._schema.column('messages', 'timestamp')} FROM messages WHERE {condition}"
        try:
            return latest(*(cells.moment(cell) for (cell,) in self._database.query(select, values)))
        except Damaged:
            return None

    def _model_usage(self, condition: str, values: Sequence[object]) -> dict[str, list[ModelUsage]]:
        found: dict[str, list[ModelUsage]] = defaultdict(list)
        if not self._schema.has("session_model_usage", "session_id"):
            return found
        columns = self._schema.select("session_model_usage", f"session_id model task {_USAGE}")
        rows = self._database.salvage(columns, "session_model_usage", condition, values)
        for raw_id, model, task, *counters in rows:
            # Only sessions count as unpriced.
            usage = _usage(counters)._replace(unpriced=0)
            row = ModelUsage(cells.text(model) or "", "" if task == _VOICE_TASK else cells.text(task) or "", usage)
            found[cells.key(raw_id)].append(row)
        return found

    def _load(self, keys: Sequence[str] | None) -> list[Session]:
        owner: tuple[str, Sequence[object]] = ("1", ()) if keys is None else cells.among("session_id", keys)
        own: tuple[str, Sequence[object]] = ("1", ()) if keys is None else cells.among("id", keys)
        activities, usages = self.activities(*owner), self._model_usage(*owner)
        rows = self._rows("rowid, " + self._schema.select("sessions", _COLUMNS), *own)
        sessions = [_session(row, activities, usages) for row in rows]
        for lost in sorted(activities.keys() - {session.id for session in sessions}):
            activity = activities[lost]
            sessions.append(Session(lost, RECOVERED_SOURCE, RECOVERED_SOURCE, activity=activity))
        return sessions

    def everything(self, keys: Iterable[str]) -> Iterator[list[Session]]:
        done: set[str] = set()
        self._database.check_indexes_if_small()

        def has_indexes() -> bool:
            """Without them, each group would cost a scan of the whole file."""
            return self._schema.objects >= LOOKUP_INDEXES and not self._database.damaged

        yield from self.in_families(chain(keys, self.message_owners()), done, has_indexes)
        if not has_indexes():
            yield [session for session in self._load(None) if session.id not in done]

    def message_owners(self) -> Iterator[str]:
        """The sessions that have messages and no row."""
        with tolerating(Damaged):
            sql = "SELECT DISTINCT session_id FROM messages"
            unknown = "NOT EXISTS (SELECT 1 FROM sessions WHERE id = owners.session_id)"
            rows = self._database.query(f"SELECT session_id FROM ({sql}) AS owners WHERE {unknown}")
            yield from (cells.key(raw_id) for (raw_id,) in rows)

    def by_id(self, keys: Iterable[str]) -> list[Session]:
        return [session for batch in _batches(keys) for session in self._load(batch)]

    def present(self, keys: Iterable[str]) -> set[str]:
        """Those that have a row."""
        rows = (row for batch in _batches(keys) for row in self._rows("rowid, id", *cells.among("id", batch)))
        return {cells.key(raw_id, rowid) for rowid, raw_id in rows}

    def sources(self) -> dict[str, str | None]:
        rows = self._rows(f"rowid, id, {self._schema.column('sessions', 'source')}")
        return {cells.key(raw_id, rowid): cells.text(source) for rowid, raw_id, source in rows}

    def with_a_parent(self) -> set[str]:
        rows = self._rows("rowid, id", f"{self._schema.column('sessions', 'parent_session_id')} IS NOT NULL")
        return {cells.key(raw_id, rowid) for rowid, raw_id in rows}

    def relatives(self, keys: Sequence[str]) -> set[str]:
        reached: set[str] = set()
        parent = self._schema.column("sessions", "parent_session_id")
        for column in ("id", parent):
            for rowid, raw_id, raw_parent in self._rows(f"rowid, id, {parent}", *cells.among(column, keys)):
                reached.add(cells.key(raw_id, rowid))
                reached.update([] if raw_parent is None else [cells.key(raw_parent)])
        return reached

    def recently_active(self, wanted: int) -> set[str]:
        """The owners of the highest message ids, and the newest sessions."""
        found = {
            cells.key(raw, rowid)
            for rowid, raw in self._rows("rowid, id", "rowid > (SELECT max(rowid) - 5 FROM sessions)")
        }
        try:
            ((below,),) = self._database.query("SELECT coalesce(max(id), 0) + 1 FROM messages")
            for _step in range(wanted * 4):
                rows = self._database.query(
                    "SELECT session_id, id FROM messages WHERE id < ? ORDER BY id DESC LIMIT 64", (below,)
                )
                found.update(cells.key(raw_id) for raw_id, _id in rows)
                if len(found) >= wanted or not rows:
                    break
                below = rows[-1][1]
        except Damaged:
            pass
        return found

    def digests(self) -> dict[str, int]:
        """A number per session that changes with its row, its side tasks, and the undoing of its messages.

        SQLite folds each row into two cells, because handing thirty to Python would take twice as long.
        """
        has = self._schema.columns["sessions"].__contains__
        texts = list(filter(has, f"{_TEXTS} parent_session_id model_config cost_status".split()))
        counters = f"{_COUNTERS} message_count archived hidden pinned transcript_revision rewind_count"
        numbers = _weighed(self._schema.columns["sessions"], counters)
        numbers += [f"ifnull({name}, 0)" for name in filter(has, ("started_at", "ended_at", "last_activity_at"))]
        joined = f"CAST(printf('{'%s|' * len(texts)}', {', '.join([*texts, '0'])}) AS BLOB)"
        select = f"rowid, id, {joined}, ifnull({' + '.join([*numbers, '0'])}, 0)"
        try:
            rows = self._database.query(f"SELECT {' + '.join([select, *self._related_sums()])} FROM sessions")
        except Damaged:
            rows = self._rows(select)
        return {
            cells.key(raw_id, rowid): zlib.crc32(text or b"") ^ hash(number or 0)
            for rowid, raw_id, text, number in rows
        }

    def _related_sums(self) -> Iterator[str]:
        if "idx_messages_session_active" in self._schema.objects:
            yield "(SELECT total(id) FROM messages WHERE session_id = sessions.id AND active = 0)"
        usage_columns = self._schema.columns["session_model_usage"]
        if {"session_id", "task"} <= usage_columns:
            spent = " + ".join([*_weighed(usage_columns, _COUNTERS), "1"])
            yield f"(SELECT total({spent}) FROM session_model_usage WHERE session_id = sessions.id AND task > '')"

    def passing(self, test: NameTest) -> list[str]:
        condition = test.condition.format(title=self._schema.column("sessions", "title"))
        return [cells.key(raw_id, rowid) for rowid, raw_id in self._rows("rowid, id", condition, test.values)]

    def system_prompt(self, session_id: str) -> str | None:
        prompt = self._schema.column("sessions", "system_prompt")
        if self._schema.has("sessions", "system_prompt_hash") and "system_prompts" in self._schema.objects:
            prompt = f"coalesce((SELECT prompt FROM system_prompts WHERE hash = system_prompt_hash), {prompt})"
        rows = self._rows(prompt, *cells.among("id", [session_id]))
        return cells.text(rows[0][0]) if rows else None

    def raw(self, session_id: str) -> dict[str, object]:
        return next(iter(self.raw_rows([session_id]).values()), {})

    def raw_rows(self, keys: Sequence[str]) -> dict[str, dict[str, object]]:
        names, columns = self._schema.every_column("sessions")
        rows = self._rows(columns, *cells.among("id", keys))
        return {cells.key(row[0]): dict(zip(names, row, strict=True)) for row in rows}

    def raw_usage(self, keys: Sequence[str]) -> dict[str, list[dict[str, object]]]:
        """Every column of these sessions' usage rows, by name."""
        found: dict[str, list[dict[str, object]]] = defaultdict(list)
        if self._schema.has("session_model_usage", "session_id"):
            names, columns = self._schema.every_column("session_model_usage", "session_id")
            for row in self._database.salvage(columns, "session_model_usage", *cells.among("session_id", keys)):
                found[cells.key(row[0])].append(dict(zip(names, row, strict=True)))
        return found

    def model_config(self, session_id: str) -> dict[str, object]:
        rows = self._rows(self._schema.column("sessions", "model_config"), *cells.among("id", [session_id]))
        config = parse_json(cells.text(rows[0][0])) if rows else None
        return config if isinstance(config, dict) else {}
