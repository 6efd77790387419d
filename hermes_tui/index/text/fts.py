"""The differences between FTS5 and FTS4."""

import sqlite3
from contextlib import closing
from functools import cache

from hermes_tui.query.terms import Term
from hermes_tui.system.log import handled


class Fts5:
    number = 5

    def create(self, connection: sqlite3.Connection, table: str) -> None:
        connection.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(text, content='', tokenize='ascii')")
        # A whole shard then fits in one segment, and nothing is left to merge.
        connection.execute(f"INSERT INTO {table} ({table}, rank) VALUES ('hashsize', {32 * 2**20})")

    def phrase(self, term: Term) -> str:
        return '"' + " ".join(term.tokens) + ('"*' if term.prefix else '"')

    def relevance(self, connection: sqlite3.Connection, table: str) -> str:
        return f"-bm25({table})"

    def vocabulary(self, connection: sqlite3.Connection, table: str, initial: str) -> list[tuple[str, int]]:
        """The words that start with `initial`, and how many rows hold each."""
        connection.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.words_{table} USING fts5vocab(main, {table}, row)")
        sql = f"SELECT term, doc FROM temp.words_{table} WHERE term >= ? AND term < ?"
        return connection.execute(sql, (initial, initial + "\U0010ffff")).fetchall()


class Fts4(Fts5):
    number = 4

    def create(self, connection: sqlite3.Connection, table: str) -> None:
        connection.execute(f'CREATE VIRTUAL TABLE {table} USING fts4(text, content="", tokenize=simple)')

    def phrase(self, term: Term) -> str:
        return '"' + " ".join(term.tokens) + ('*"' if term.prefix else '"')

    def relevance(self, connection: sqlite3.Connection, table: str) -> str:
        from sqlite_fts4 import rank_bm25

        connection.create_function("rank_bm25", 1, rank_bm25)
        return f"abs(rank_bm25(matchinfo({table}, 'pcnalx')))"

    def vocabulary(self, connection: sqlite3.Connection, table: str, initial: str) -> list[tuple[str, int]]:
        connection.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.words_{table} USING fts4aux(main, {table})")
        sql = f"SELECT term, documents FROM temp.words_{table} WHERE term >= ? AND term < ? AND col = '*'"
        return connection.execute(sql, (initial, initial + "\U0010ffff")).fetchall()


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
