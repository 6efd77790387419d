"""Questions about one profile's conversations: lists, names, titles, and a query's filters as SQL conditions."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from hermes_tui.model.records import Conversation, CronJob
from hermes_tui.model.usage import Usage, total
from hermes_tui.query.language import Filter, Order
from hermes_tui.system.sqlite import AMONG, SharedFile
from hermes_tui.text.fold import fold

if TYPE_CHECKING:
    from hermes_tui.query.terms import Term


class Marks(NamedTuple):
    """What the user's notes add to conversations, by id."""

    pinned: frozenset[str] = frozenset()
    archived: frozenset[str] = frozenset()
    tags: Mapping[str, Sequence[str]] = {}


class Condition(NamedTuple):
    """An SQL condition on `conversations`, with its parameters."""

    sql: str = "1"
    values: tuple[object, ...] = ()

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"({self.sql}) AND ({other.sql})", self.values + other.values)

    def __or__(self, other: "Condition") -> "Condition":
        return Condition(f"({self.sql}) OR ({other.sql})", self.values + other.values)

    def __invert__(self) -> "Condition":
        return Condition(f"NOT coalesce({self.sql}, 0)", self.values)


NOTHING = Condition("0")
EXACT_IDS = "conversations"
"""The key of a filter that cannot be typed. `id:` also takes the start of an id."""


def among(ids: Collection[str]) -> Condition:
    return Condition(f"id {AMONG}", (json.dumps([*ids]),)) if ids else NOTHING


def any_of(alternatives: Sequence[Condition]) -> Condition:
    sql = " OR ".join(f"({each.sql})" for each in alternatives)
    return Condition(sql or NOTHING.sql, tuple(value for each in alternatives for value in each.values))


def of_jobs(names: Sequence[str]) -> Condition:
    return Condition(f"job {AMONG}", (json.dumps(names),))


def in_state(state: str, marks: Marks) -> Condition:
    if state in ("archived", "pinned"):
        return Condition(state) | among(getattr(marks, state))
    return Condition("parts > 1" if state == "chain" else state)


def _named(key: str, value: str, marks: Marks) -> Condition:
    if key == "source":
        return Condition("? IN (source, surface)", (value,))
    if key == "job":
        return Condition("job = ?", (value,))
    if key == "tag":
        return among([owner for owner, tags in marks.tags.items() if value in map(fold, tags)])
    if key == "id":
        starting = "SELECT profile, conversation FROM sessions WHERE id >= ? AND id < ?"
        return Condition(f"(profile, id) IN ({starting})", (value, value + "\U0010ffff"))
    if key == "cwd":
        value = fold(os.path.expanduser(value)).rstrip("/\\") or value
    return Condition(f"instr({ {'title': 'titles', 'model': 'models', 'cwd': 'folders'}[key] }, ?)", (value,))


def condition_for(wanted: Filter, marks: Marks) -> Condition:
    """Turn a filter that the catalogue can answer into a condition, leaving its negation aside."""
    if wanted.key == EXACT_IDS:
        return among(wanted.values)
    if wanted.key == "after":
        return Condition("last_active >= ?", (wanted.low,))
    if wanted.key == "before":
        return Condition("coalesce(started_at, last_active) < ?", (wanted.low,))
    if wanted.key == "on":
        return Condition("last_active >= ? AND coalesce(started_at, 0) < ?", (wanted.low, wanted.high))
    if wanted.operator:
        return Condition(f"round({wanted.key}, 9) {wanted.operator} ?", (wanted.low,))
    return any_of([_named(wanted.key, value, marks) for value in wanted.values])


TITLE_SEPARATOR = "\x01"
_CHAINS_PER_PAGE = 1000
_ORDER_COLUMNS = {"activity": "last_active", "start": "started_at", "cost": "cost", "tokens": "tokens", "size": "size"}


class Chain(NamedTuple):
    """The unit of indexing: a conversation's own parts, or one sub-agent's."""

    number: int
    root: str
    conversation: str
    parts: list[str]
    signature: str
    """Changes when rows are added, removed, undone or compacted. Empty if none of its text is to be indexed."""
    revision: str
    """Changes when the text of existing rows may have."""
    last_active: float
    rows: int


class Preview(NamedTuple):
    text: str
    message_ids: list[int]
    """The prompts that were read to make it."""
    generation: int
    """That of the agent's files when those were last compared with them."""


def _conversation(record: str) -> Conversation:
    key, chain, subagents, *plain, usage, usage_total, size = json.loads(record)
    return Conversation._make((key, tuple(chain), tuple(subagents), *plain, Usage(*usage), Usage(*usage_total), size))


def sorted_conversations(
    file: SharedFile, wanted: Mapping[int, Condition], order: Order, limit: int | None = None
) -> list[tuple[int, str, float | None]]:
    """List the conversations that meet each profile's condition: profile, id, and the value that gives the place."""
    where = any_of([Condition(f"profile = {profile}") & each for profile, each in wanted.items()])
    keys = ", ".join(f"{column} DESC" for column in dict.fromkeys((_ORDER_COLUMNS[order], "last_active", "id")))
    sql = f"SELECT profile, id, {_ORDER_COLUMNS[order]} FROM conversations WHERE {where.sql} ORDER BY {keys}"
    return file.query(f"{sql} LIMIT {limit or -1}", where.values)


class Catalogue:
    """Queries over one profile's rows in the index."""

    def __init__(self, file: SharedFile, profile: int) -> None:
        self.file = file
        self.profile = profile
        self._titled_at = lru_cache(maxsize=16)(self._scan_titles)

    def version(self) -> tuple[str, int, int] | None:
        """Give the archive's id, and the profile's epoch and last change, as far as they have been taken in."""
        rows = self.file.query("SELECT archive, epoch, change FROM profiles WHERE number = ?", (self.profile,))
        return next(iter(rows), None)

    def select(self, columns: str, where: Condition, rest: str = "") -> list[Any]:
        sql = f"SELECT {columns} FROM conversations WHERE profile = {self.profile} AND ({where.sql}) {rest}"
        return self.file.query(sql, where.values)

    def _from(self, table: str, columns: str, condition: str = "1", *values: object) -> list[Any]:
        return self.file.query(f"SELECT {columns} FROM {table} WHERE profile = {self.profile} AND {condition}", values)

    def ids(self, where: Condition, order: Order = "activity", limit: int | None = None) -> list[str]:
        return [key for _profile, key, _value in sorted_conversations(self.file, {self.profile: where}, order, limit)]

    def count(self, where: Condition) -> int:
        return int(self.select("count(*)", where)[0][0])

    def has_trash(self) -> bool:
        return bool(self.select("1", Condition("deleted"), "LIMIT 1"))

    def count_by_source(self, where: Condition) -> list[tuple[str, int]]:
        return self.select("surface, count(*)", where, "GROUP BY 1")

    def conversations(self, ids: Sequence[str]) -> dict[str, Conversation]:
        rows = self._from("records", "conversation, record", f"conversation {AMONG}", json.dumps(ids))
        with self.file.decoding():
            return {key: _conversation(record) for key, record in rows}

    def previews(self, ids: Sequence[str]) -> dict[str, Preview]:
        """Give the stored previews. One goes whenever its conversation changes in the archive."""
        columns, condition = "conversation, preview, preview_ids, preview_generation", f"conversation {AMONG}"
        rows = self._from("records", columns, f"{condition} AND preview NOT NULL", json.dumps(ids))
        with self.file.decoding():
            return {key: Preview(text, json.loads(read), generation) for key, text, read, generation in rows}

    def put_previews(self, previews: Mapping[str, Preview], version: object) -> None:
        """Store previews, unless the catalogue has moved on from `version` meanwhile."""
        columns = "preview, preview_ids, preview_generation"
        sql = f"UPDATE records SET ({columns}) = (?, ?, ?) WHERE profile = ? AND conversation = ?"
        rows = [(text, json.dumps(read), at, self.profile, key) for key, (text, read, at) in previews.items()]
        with self.file.transaction(write=True, wait=0) as connection:
            if self.version() == version:
                connection.executemany(sql, rows)

    def named(self, name: str) -> dict[str, str]:
        """Find the sessions that a name may stand for, each with its conversation.

        That is an exact id, else a title, else the start of an id or a title in any case. The trash has no names.
        """
        trash = f"SELECT id FROM conversations WHERE profile = {self.profile} AND deleted"
        tests: list[tuple[Any, ...]] = [
            ("id = ?", name),
            ("title = ?", name),
            ("id >= ? AND id < ?", name, name + "\U0010ffff"),
            ("title = ? COLLATE NOCASE", name),
            ("substr(title, 1, ?) = ? COLLATE NOCASE", len(name) + 2, f"{name} #"),
        ]
        found = (
            self._from("sessions", "id, conversation", f"{condition} AND conversation NOT IN ({trash})", *values)
            for condition, *values in (tests if name else ())
        )
        renamed = f"relation = 'later_ids' AND other = ? AND conversation NOT IN ({trash})"
        return dict(next(filter(None, found), ()) or self._from("twins", "conversation, conversation", renamed, name))

    def with_session(self, typed: str, where: Condition) -> list[tuple[str, float, str]]:
        """Give the id, last activity and surface of the conversation that has a session with this id, in any case."""
        if " " in typed or not any(map(str.isdigit, typed)):
            return []
        owners = [owner for (owner,) in self._from("sessions", "conversation", "id = ? COLLATE NOCASE", typed)]
        return self.select("id, last_active, surface", among(owners) & where) if owners else []

    def titled(self, term: "Term", *, newest: int | None = None) -> frozenset[str]:
        """Find the conversations whose titles hold a term; with `newest`, only among so many.

        Answers are cached, since each key that is typed asks again for the words before.
        """
        return self._titled_at(term, newest, self.version())

    def _scan_titles(self, term: "Term", newest: int | None, _version: object) -> frozenset[str]:
        where = Condition("instr(titles, ?)", (term.text.partition(" ")[0],))
        if term.text.isascii() and term.text.isalnum():  # A short word is inside most titles.
            edge = "[^a-z0-9]"
            where &= Condition("' ' || titles || ' ' GLOB ?", (f"*{edge}{term.text}{'' if term.prefix else edge}*",))
        source = f"SELECT id, titles FROM conversations WHERE profile = {self.profile}"
        source += f" ORDER BY last_active DESC LIMIT {newest}" if newest else ""
        rows = self.file.query(f"SELECT id, titles FROM ({source}) WHERE {where.sql}", where.values)
        return frozenset(key for key, titles in rows if term.occurs_in(titles))

    def distinct(self, column: Literal["surface", "job", "models", "folders"]) -> list[str]:
        """List a column's most common values."""
        where = Condition(f"{column} > '' AND NOT deleted")
        rows = self.select(column, where, f"GROUP BY {column} ORDER BY count(*) DESC LIMIT 200")
        return list(dict.fromkeys(value for (joined,) in rows for value in joined.split(TITLE_SEPARATOR)))

    def chains(self, condition: str = "signature > ''", *values: object) -> Iterator[Chain]:
        """Yield the chains that meet a condition, newest first. One that leaves the index meanwhile is skipped."""
        numbers = [
            number for (number,) in self._from("chains", "number", f"{condition} ORDER BY last_active DESC", *values)
        ]
        columns = ", ".join(f"chains.{name}" for name in Chain._fields)
        sql = f"SELECT {columns} FROM json_each(?) CROSS JOIN chains ON number = value"
        for start in range(0, len(numbers), _CHAINS_PER_PAGE):
            rows = self.file.query(sql, (json.dumps(numbers[start : start + _CHAINS_PER_PAGE]),))
            with self.file.decoding():
                page = [
                    Chain(number, root, owner, json.loads(parts), *rest) for number, root, owner, parts, *rest in rows
                ]
            yield from page

    def chains_of(self, conversations: Collection[str]) -> Iterator[Chain]:
        return self.chains(f"conversation {AMONG}", json.dumps([*conversations]))

    def sessions(self, where: Condition) -> dict[str, str]:
        """Give each session of these conversations, with its conversation."""
        chosen = f"SELECT id FROM conversations WHERE profile = {self.profile} AND ({where.sql})"
        return dict(self._from("sessions", "id, conversation", f"conversation IN ({chosen})", *where.values))

    def owners(self, session_ids: Collection[str]) -> dict[str, str]:
        """Give the conversation of each of these sessions."""
        return dict(self._from("sessions", "id, conversation", f"id {AMONG}", json.dumps([*session_ids])))

    def forks(self) -> dict[str, str]:
        """Give each fork, with the conversation that it left. If that is gone, with the session that it left."""
        owner = f"SELECT conversation FROM sessions s WHERE s.profile = {self.profile} AND s.id = forked_from"
        return dict(self.select(f"id, coalesce(({owner}), forked_from)", Condition("forked_from IS NOT NULL")))

    def jobs(self, where: Condition) -> list[CronJob]:
        """List cron jobs by their latest run."""
        runs: dict[str, list[Conversation]] = {}
        ids = self.ids(where & Condition("job IS NOT NULL"))
        for run in map(self.conversations(ids).__getitem__, ids):
            runs.setdefault(run.job or "", []).append(run)
        return [CronJob(job, len(own), own[0].id, total(run.usage_total for run in own)) for job, own in runs.items()]
