"""The input, and scratch folders in which nothing of the user's is seen or changed."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

import platformdirs

from benchmarks.generator import generate
from hermes_tui.api.archive import Archive
from hermes_tui.config.profiles import Profile

PROJECT = Path(__file__).resolve().parents[1]
PROGRAM = [sys.executable, "-c", "from hermes_tui.cli.main import run; run()"]
LONGEST = 20_000
_KEPT_VARIABLES = ("PATH", "TERM", "TZ", "TMPDIR", "LD_LIBRARY_PATH")
_SETTLING_SECONDS = 2.1
# Writers are processes of their own: this one has mapped the WAL's index read-only.
_APPEND = """
import sqlite3, sys, time
connection, count = sqlite3.connect(sys.argv[1]), int(sys.argv[2])
((session,),) = connection.execute("SELECT id FROM sessions ORDER BY started_at DESC LIMIT 1")
connection.execute(
    "INSERT INTO messages (session_id, role, content, timestamp) SELECT ?, role, content, ? FROM"
    " (SELECT * FROM messages WHERE content NOT LIKE '[%' ORDER BY id DESC LIMIT ?) ORDER BY id",
    (session, time.time(), count),
)
connection.execute("UPDATE sessions SET message_count = message_count + ? WHERE id = ?", (count, session))
connection.commit()
connection.close()
"""
_HOLD = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
print(connection.execute("SELECT 1 FROM sessions LIMIT 1").fetchall(), flush=True)
sys.stdin.read()
connection.close()
"""
_MOST_GENERATED = 50_000
_HALF_YEAR = 182 * 86400


def _repeat(source: Path, target: Path, copies: int) -> None:
    """The same sessions several times over, under other ids and titles and each time half a year earlier."""
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target, isolation_level=None)) as connection:
        connection.execute("PRAGMA main.journal_mode = OFF")
        connection.execute("ATTACH ? AS source", [str(source)])
        for copy in range(1, copies):
            changed = {name: f"{name} || '_{copy}'" for name in ("session_id", "parent_session_id", "title")}
            changed |= {name: f"{name} - {copy * _HALF_YEAR}" for name in ("started_at", "ended_at", "timestamp")}
            changed["model_config"] = f"replace(model_config, parent_session_id, parent_session_id || '_{copy}')"
            for table, key in (("sessions", f"id || '_{copy}'"), ("messages", "NULL"), ("session_model_usage", "")):
                names = [name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", [table])]
                columns = ", ".join(key if name == "id" else changed.get(name, name) for name in names)
                connection.execute(f"INSERT INTO main.{table} SELECT {columns} FROM source.{table}")
        connection.execute("PRAGMA main.journal_mode = WAL")


def generated_home(sessions: int, *, hermes_search: bool, text: Path | None = None) -> Path:
    """Make a home once and keep it, because that takes minutes. With `text`, it is cut from that folder's files."""
    name = f"{sessions}{'-fts' * hermes_search}" + (f"-{text.resolve().name}" if text else "")
    home = platformdirs.user_cache_path("hermes-tui-benchmarks") / name
    if not home.exists():
        print(f"Generating {home}", file=sys.stderr)
        unfinished = home.with_suffix(".new")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        copies, rest = divmod(sessions, _MOST_GENERATED)
        if copies > 1 and not rest:
            _repeat(generated_home(_MOST_GENERATED, hermes_search=False) / "state.db", unfinished / "state.db", copies)
            return unfinished.rename(home)
        longest = min(LONGEST, 25 * sessions)
        # In a process of its own: Linux counts a parent's memory towards the peak of the programs that it starts.
        with ProcessPoolExecutor(1) as worker:
            worker.submit(generate, unfinished / "state.db", sessions, longest, hermes_search, text=text).result()
        unfinished.rename(home)
    return home


class Bench:
    def __init__(self, source: Path, scratch: Path, hermes_python: Path | None, agentsview: Path | None = None) -> None:
        self.source = source
        self.scratch = scratch
        self.hermes_python = hermes_python
        self.agentsview = agentsview
        self.our_folders = [scratch / name for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME")]
        self.environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        self.environment |= {name: str(scratch / name) for name in ("HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")}
        self.environment |= {"HERMES_HOME": str(scratch / "ours"), "LANG": "C.UTF-8"}
        # An installed program starts from bytecode, so both programs get a place to keep it.
        self.environment["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
        (scratch / "HOME").mkdir()

    def _copy(self, name: str) -> Path:
        if (home := self.scratch / name).exists():  # An earlier section made it.
            return home
        home.mkdir()
        for file in filter(Path.exists, (self.source / "state.db", self.source / "state.db-wal")):
            shutil.copyfile(file, home / file.name)
        self.settle()
        return home

    @cached_property
    def home(self) -> Path:
        return self._copy("ours")

    @property
    def database(self) -> Path:
        return self.home / "state.db"

    @cached_property
    def hermes_environment(self) -> dict[str, str]:
        """Hermes has a copy of its own, because it writes when it opens one."""
        return self.environment | {"HERMES_HOME": str(self._copy("theirs"))}

    def settle(self) -> None:
        """For a moment after a write the sync does not trust the file's time, and compares the rows."""
        time.sleep(_SETTLING_SECONDS)

    def archive(self) -> "closing[Archive]":
        archive = Archive(Profile("default", self.database, "hermes"))
        archive.update_index()
        return closing(archive)

    def query(self, sql: str) -> list[tuple]:
        with closing(sqlite3.connect(f"{self.database.as_uri()}?mode=ro", uri=True)) as connection:
            return connection.execute(sql).fetchall()

    def append(self, count: int) -> None:
        """Repeat the newest messages' text in the newest session, as Hermes would add to it."""
        subprocess.run([sys.executable, "-c", _APPEND, self.database, str(count)], check=True)

    @contextmanager
    def held_open(self) -> Iterator[None]:
        """As by a running Hermes. The last writer to close would checkpoint, and the next reader start a new WAL."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", _HOLD, self.database], **pipes) as holder:
            holder.stdout.readline()
            yield
