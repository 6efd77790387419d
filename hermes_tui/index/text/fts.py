"""The differences between FTS5 and FTS4."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache

from hermes_tui.query.terms import Term
from hermes_tui.system.log import handled


class Fts5:
    """The SQL for FTS5."""

    number = 5

    def create(self, connection: sqlite3.Connection, table: str) -> None:
        connection.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(text, content='', tokenize='ascii')")
        # A whole shard then fits in one segment, and nothing is left to merge.
        connection.execute(f"INSERT INTO {table} ({table}, rank) VALUES ('hashsize', {32 * 2**20})")

    def phrase(self, term: Term) -> str:
        return '"' + " ".join(term.tokens) + ('"*' if term.prefix else '"')

    def all_of(self, alternatives: Sequence[str]) -> str:
        return " AND ".join(f"({each})" for each in alternatives)

    def relevance(self, connection: sqlite3.Connection, table: str) -> str:
        return f"-bm25({table})"

    def vocabulary(self, connection: sqlite3.Connection, table: str) -> str:
        """Name a table of each `term` and the number of rows, `doc`, that hold it."""
        connection.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.words_{table} USING fts5vocab(main, {table}, row)")
        return f"temp.words_{table}"

    def stored_length(self, table: str) -> str:
        """Give an expression for the number of tokens in the row `d.id`, which `length` decodes."""
        return f"(SELECT sz FROM {table}_docsize WHERE id = d.id)"

    def length(self, varint: bytes) -> int:
        return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(reversed(varint)))


class Fts4(Fts5):
    """The SQL for FTS4, for an SQLite that lacks FTS5."""

    number = 4

    def create(self, connection: sqlite3.Connection, table: str) -> None:
        connection.execute(f'CREATE VIRTUAL TABLE {table} USING fts4(text, content="", tokenize=simple)')

    def phrase(self, term: Term) -> str:
        return '"' + " ".join(term.tokens) + ('*"' if term.prefix else '"')

    def all_of(self, alternatives: Sequence[str]) -> str:
        """Join queries with AND. Without its enhanced syntax FTS4 has no brackets, and OR binds tighter than AND."""
        with closing(sqlite3.connect(":memory:")) as probe:
            ((enhanced,),) = probe.execute("SELECT sqlite_compileoption_used('ENABLE_FTS3_PARENTHESIS')")
        return super().all_of(alternatives) if enhanced else " ".join(alternatives)

    def relevance(self, connection: sqlite3.Connection, table: str) -> str:
        from sqlite_fts4 import rank_bm25

        connection.create_function("rank_bm25", 1, rank_bm25)
        return f"abs(rank_bm25(matchinfo({table}, 'pcnalx')))"

    def vocabulary(self, connection: sqlite3.Connection, table: str) -> str:
        connection.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.words_{table} USING fts4aux(main, {table})")
        return f"(SELECT term, documents AS doc FROM temp.words_{table} WHERE col = '*')"

    def stored_length(self, table: str) -> str:
        return f"(SELECT size FROM {table}_docsize WHERE docid = d.id)"

    def length(self, varint: bytes) -> int:
        return super().length(varint[::-1])


def works(engine: Fts5) -> bool:
    with closing(sqlite3.connect(":memory:")) as probe:
        try:
            engine.create(probe, "probe")
        except sqlite3.OperationalError as error:
            handled(error)
            return False
    return True


@cache
def best_engine() -> Fts5 | None:
    return next(filter(works, (Fts5(), Fts4())), None)
