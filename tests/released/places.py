"""Where a recording's files go, for the script that makes it and the tests that open it."""

import sqlite3
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).parent
HERMES_DATABASE = "HERMES/state.db"
"""Stands for the real path, by which the notes know a Hermes profile."""
FORGOTTEN = "cron_a1b2c3d4e5f6_20260301_060000"
"""The one session of that profile which the kept copy was told to forget."""


def make_hermes_home(home):
    home.mkdir(exist_ok=True)
    with closing(sqlite3.connect(home / "state.db")) as database:
        database.executescript((HERE / "hermes.sql").read_text(encoding="utf-8"))
    return str((home / "state.db").resolve())


def move_notes(notes, old, new):
    with closing(sqlite3.connect(notes, isolation_level=None)) as database:
        for table in ("marks", "memory", "runs"):
            database.execute(f"UPDATE {table} SET database = ? WHERE database = ?", (new, old))
        database.execute("VACUUM")
