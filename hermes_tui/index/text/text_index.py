"""The full-text index: what it holds, and what it still lacks.

It is split into shards of some thousand messages. Before SQLite 3.43 a contentless table cannot forget text,
so deleted text is purged by rebuilding its shard; and the first page of a search reads only the newest shards.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from hermes_tui.index.catalogue import Catalogue

if TYPE_CHECKING:
    from hermes_tui.index.text.documents import Scope

SHARD_BITS = 20
"""A document's id is its shard's number, shifted by this, plus its place in the shard."""
OUTDATED = "indexed IS NOT signature"


def shard_table(number: int) -> str:
    return f"text_{number}"


def drop_documents(connection: sqlite3.Connection, profile: int) -> None:
    """Take out the chains that have gone or are in the trash. Their words stay in their shards until a purge."""
    emptied = f"profile = {profile} AND {OUTDATED} AND signature = ''"
    chains = f"chain IN (SELECT number FROM chains WHERE {emptied})"
    for sql in (
        f"UPDATE shards SET holds_deleted = 1 WHERE number IN (SELECT id >> {SHARD_BITS} FROM docs WHERE {chains})",
        f"DELETE FROM docs WHERE {chains}",
        f"DELETE FROM activity WHERE {chains}",
        "UPDATE chains SET (indexed, indexed_rows, tool_calls, entries, unanswered, open_todos) = ('', 0, '', 0, 0, 0)"
        f" WHERE {emptied}",
    ):
        connection.execute(sql)


class TextIndex:
    """Tells how far one profile's text is indexed, and which tools its conversations called."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.file = catalogue.file
        self.profile = catalogue.profile

    def _chains(self, columns: str, condition: str, *values: object) -> list[Any]:
        return self.file.query(f"SELECT {columns} FROM chains WHERE profile = {self.profile} AND {condition}", values)

    def backlog(self) -> int:
        """Estimate how many messages have yet to be read."""
        rows = "CASE WHEN indexed_revision = revision AND indexed > '' THEN rows - indexed_rows ELSE rows END"
        return int(self._chains(f"total(max(1, {rows}))", OUTDATED)[0][0])

    def unindexed(self) -> set[str]:
        """List the conversations of which it lacks something."""
        return {key for (key,) in self._chains("conversation", OUTDATED)}

    def holds_deleted_text(self) -> bool:
        return bool(self.file.query("SELECT 1 FROM shards WHERE profile = ? AND holds_deleted", (self.profile,)))

    def conversations_calling(self, tools: Collection[str]) -> set[str]:
        keys = [json.dumps(name) + ":" for name in tools]
        return {
            key
            for (key,) in self._chains("conversation", f"({' OR '.join(['instr(tool_calls, ?)'] * len(keys))})", *keys)
        }

    def tool_calls(self) -> dict[str, Counter[str]]:
        """Count, for each conversation, how often each tool was called."""
        found: dict[str, Counter[str]] = {}
        with self.file.decoding():
            for owner, counts in self._chains("conversation, tool_calls", "tool_calls > ''"):
                found.setdefault(owner, Counter()).update(json.loads(counts))
        return found

    def tool_names(self) -> list[str]:
        sql = "SELECT DISTINCT key FROM chains, json_each(tool_calls) WHERE profile = ? AND tool_calls > '' ORDER BY 1"
        return [name for (name,) in self.file.query(sql, (self.profile,))]

    def conversations_with(self, scope: "Scope") -> set[str]:
        condition, values = scope.sql()
        docs = f"SELECT 1 FROM docs d WHERE d.chain = number AND {condition}"
        return {key for (key,) in self._chains("conversation", f"EXISTS ({docs})", *values)}
