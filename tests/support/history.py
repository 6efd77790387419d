"""Writing a state.db by hand, as Hermes or a bad disk would."""

import json
import sqlite3
from contextlib import closing, contextmanager

from hermes_tui.api.archive import Archive
from hermes_tui.config.profiles import Profile
from hermes_tui.readers.hermes.own_profiles import migrations

START = 1_780_000_000.0


def call(name, call_id="c1", **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def list_as_open(home, **entry):
    (home / "runtime").mkdir(exist_ok=True)
    (home / "runtime" / "active_sessions.json").write_text(json.dumps({"entries": [entry]}))


class History:
    def __init__(self, home):
        home.mkdir(parents=True, exist_ok=True)
        self.home = home
        self.path = home / "state.db"
        self.clock = START
        self.db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        self.db.execute("PRAGMA journal_mode = WAL")
        self.db.execute("PRAGMA synchronous = OFF")
        for statement in migrations(hermes_search=False)[0]:
            self.db.execute(statement)

    def sql(self, statement, *values):
        return self.db.execute(statement, values).fetchall()

    def insert(self, table, **columns):
        marks = ", ".join("?" * len(columns))
        return self.db.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", [*columns.values()]
        ).lastrowid

    def tick(self):
        self.clock += 100
        return self.clock

    def session(self, session_id, *turns, **columns):
        """`turns` are texts, from the user and the assistant in turn."""
        self.insert("sessions", **{"id": session_id, "source": "cli", "started_at": self.tick(), **columns})
        return [self.message(session_id, ("user", "assistant")[at % 2], text) for at, text in enumerate(turns)]

    def message(self, session_id, role, content, *, calls=None, **columns):
        if calls is not None:
            columns["tool_calls"] = json.dumps(calls)
        row = {"session_id": session_id, "role": role, "content": content, "timestamp": self.tick(), **columns}
        return self.insert("messages", **row)

    def rows(self, session_id):
        return self.sql("SELECT role, content FROM messages WHERE session_id = ? ORDER BY id", session_id)

    @contextmanager
    def archive(self, **options):
        with closing(Archive(Profile("default", self.path, "hermes"), **options)) as archive:
            archive.refresh()
            yield archive

    def crash(self):
        """As when Hermes is killed: nobody has the file open, and its latest rows are still in the WAL."""
        left = {path: path.read_bytes() for path in self.home.glob("state.db*") if not path.name.endswith("-shm")}
        self.close()
        for path, data in left.items():
            path.write_bytes(data)

    def close(self):
        self.db.close()
