"""The catalogue: one row per conversation, resolved once, for lists, filters and totals."""

import json
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hermes_tui.index.cache_file import AMONG, CacheFile, read_meta
from hermes_tui.index.catalogue.conditions import Condition
from hermes_tui.index.catalogue.sync import TABLES, TITLE_SEPARATOR, VERSION, CatalogueSync
from hermes_tui.model.records import Conversation, CronJob
from hermes_tui.model.usage import Usage
from hermes_tui.query.language import Order
from hermes_tui.query.terms import Term
from hermes_tui.readers.hermes.union import Union

_CHAINS_PER_PAGE = 1000
_ORDER_COLUMNS = {"activity": "last_active", "start": "started_at", "cost": "cost", "tokens": "tokens", "size": "size"}


class Chain(NamedTuple):
    """The unit of indexing: a conversation's own parts, or one sub-agent's."""

    root: str
    conversation: str
    parts: list[str]
    signature: str
    """Changes when rows are added, removed, undone or compacted."""
    revision: str
    """Changes when the text of existing rows may have."""
    last_active: float
    rows: int


def _conversation(record: str) -> Conversation:
    key, chain, subagents, *plain, usage, usage_total, size = json.loads(record)
    return Conversation._make((key, tuple(chain), tuple(subagents), *plain, Usage(*usage), Usage(*usage_total), size))


class Catalogue:
    def __init__(self, store: Union, folder: Path | None) -> None:
        self.file = CacheFile(folder and folder / "catalogue.db", VERSION, TABLES)
        self.sync = CatalogueSync(store, self.file)
        self._titled_at = lru_cache(maxsize=16)(self._scan_titles)

    def meta(self) -> dict[str, Any]:
        with self.file.transaction() as connection:
            return read_meta(connection)

    def select(self, columns: str, where: Condition, rest: str = "") -> list[Any]:
        return self.file.query(f"SELECT {columns} FROM conversations WHERE {where.sql} {rest}", where.values)

    def ids(self, where: Condition, order: Order = "activity", limit: int | None = None) -> list[str]:
        return [key for key, _value in self.sorted_by(where, order, limit)]

    def sorted_by(self, where: Condition, order: Order, limit: int | None = None) -> list[tuple[str, float | None]]:
        """Each id, with the value that gives it its place."""
        keys = ", ".join(f"{column} DESC" for column in dict.fromkeys((_ORDER_COLUMNS[order], "last_active", "id")))
        return self.select(f"id, {_ORDER_COLUMNS[order]}", where, f"ORDER BY {keys} LIMIT {limit or -1}")

    def count(self, where: Condition) -> int:
        return int(self.select("count(*)", where)[0][0])

    def count_by_source(self, where: Condition) -> list[tuple[str, int]]:
        return self.select("surface, count(*)", where, "GROUP BY 1")

    def conversations(self, ids: Sequence[str]) -> dict[str, Conversation]:
        rows = self.file.query(
            f"SELECT conversation, record FROM records WHERE conversation {AMONG}", (json.dumps(ids),)
        )
        with self.file.decoding():
            return {key: _conversation(record) for key, record in rows}

    def titled(self, term: Term, *, newest: int | None = None) -> frozenset[str]:
        """With `newest`, only among so many. Answers are kept, since each key asks again for the words before."""
        meta = self.meta()
        return self._titled_at(term, newest, meta.get("epoch"), meta.get("version"))

    def _scan_titles(self, term: Term, newest: int | None, *state: object) -> frozenset[str]:
        where = Condition("instr(titles, ?)", (term.text.partition(" ")[0],))
        if term.text.isascii() and term.text.isalnum():  # A short word is inside most titles.
            edge = "[^a-z0-9]"
            where &= Condition("' ' || titles || ' ' GLOB ?", (f"*{edge}{term.text}{'' if term.prefix else edge}*",))
        source = (
            f"(SELECT id, titles FROM conversations ORDER BY last_active DESC LIMIT {newest})"
            if newest
            else "conversations"
        )
        rows = self.file.query(f"SELECT id, titles FROM {source} WHERE {where.sql}", where.values)
        return frozenset(key for key, titles in rows if term.occurs_in(titles))

    def distinct(self, column: Literal["surface", "job", "models", "folders"]) -> list[str]:
        rows = self.select(column, Condition(f"{column} > ''"), f"GROUP BY {column} ORDER BY count(*) DESC LIMIT 200")
        return list(dict.fromkeys(value for (joined,) in rows for value in joined.split(TITLE_SEPARATOR)))

    def _chains(self, condition: str, value: object) -> Iterator[Chain]:
        """Newest first, and read a page at a time. One that leaves the catalogue meanwhile is skipped."""
        roots = self.file.query(f"SELECT root FROM chains WHERE {condition} ORDER BY last_active DESC", (value,))
        return self.chains_at([root for (root,) in roots])

    def chains_at(self, roots: Sequence[str]) -> Iterator[Chain]:
        columns = ", ".join(f"chains.{name}" for name in Chain._fields)
        sql = f"SELECT {columns} FROM json_each(?) CROSS JOIN chains ON chains.root = value"
        for start in range(0, len(roots), _CHAINS_PER_PAGE):
            rows = self.file.query(sql, (json.dumps(roots[start : start + _CHAINS_PER_PAGE]),))
            with self.file.decoding():
                page = [Chain(root, owner, json.loads(parts), *rest) for root, owner, parts, *rest in rows]
            yield from page

    def chains(self, newer_than: int = 0) -> Iterator[Chain]:
        return self._chains("version > ?", newer_than)

    def chains_of(self, conversations: Collection[str]) -> Iterator[Chain]:
        return self._chains(f"conversation {AMONG}", json.dumps([*conversations]))

    def chain_count(self) -> int:
        return int(self.file.query("SELECT count(*) FROM chains")[0][0])

    def chain_roots(self) -> set[str]:
        return {root for (root,) in self.file.query("SELECT root FROM chains")}

    def sessions(self, where: Condition) -> dict[str, str]:
        """Each session of these conversations, with its conversation."""
        chosen = f"SELECT id FROM conversations WHERE {where.sql}"
        return dict(
            self.file.query(f"SELECT id, conversation FROM sessions WHERE conversation IN ({chosen})", where.values)
        )

    def forks(self) -> dict[str, str]:
        """Each fork, with the conversation that it left. If that is gone, with the id of the session that it left."""
        origin = "coalesce((SELECT conversation FROM sessions s WHERE s.id = forked_from), forked_from)"
        return dict(self.select(f"id, {origin}", Condition("forked_from IS NOT NULL")))

    def jobs(self, where: Condition) -> list[CronJob]:
        """Cron jobs by their latest run."""
        sums = ", ".join(f"total({name})" for name in Usage._fields)
        rows = self.file.query(
            f"SELECT job, count(DISTINCT id), id, max(coalesce(last_active, 0)), {sums} FROM conversations"
            f" JOIN spend ON conversation = id WHERE job IS NOT NULL AND ({where.sql}) GROUP BY job ORDER BY 4 DESC",
            where.values,
        )
        return [CronJob(name, runs, newest, Usage._make(usage)) for name, runs, newest, _at, *usage in rows]
