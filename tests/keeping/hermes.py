"""What Hermes does to its database, and ways to look at the result."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing, suppress

from hermes_tui.api.importing import import_history
from hermes_tui.archive.blocks import zstd
from hermes_tui.config.profiles import Profile
from hermes_tui.readers.connections import pool_for
from hermes_tui.system.folders import data_folder
from tests.support.commands import cli
from tests.support.damage import listed
from tests.support.platforms import WINDOWS

DAY = 86_400
_ZSTD_FRAME = b"\x28\xb5\x2f\xfd"


def keep(*arguments):
    done = cli("keep", *arguments)
    assert done.status == 0, done.err
    return done


def status(*options):
    return cli("keep", "status", "--json", *options).json


def archive_path():
    return data_folder() / "archive.db"


def aged(history, key, days, *turns, **columns):
    """Add a session that ended so many days ago."""
    history.clock = time.time() - days * DAY
    history.session(key, *turns or ["hello"], **{"ended_at": history.clock + 300, "end_reason": "cli_close", **columns})


def spent(*options):
    return cli("stats", "--json", *options).json["totals"]["cost_usd"]


def trashed():
    return {each["id"] for each in cli("list", "--all", "--limit", 0, "--json", "is:deleted").json}


def prune(history, *sessions):
    """Delete sessions. That passes for age's doing unless they are recent, or an older one that has ended stays."""
    for session in sessions:
        history.sql("UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?", session)
        history.sql("DELETE FROM messages WHERE session_id = ?", session)
        history.sql("DELETE FROM session_model_usage WHERE session_id = ?", session)
        history.sql("DELETE FROM sessions WHERE id = ?", session)


def rewrite(history, session, rows):
    """As old releases undo, retry and compress: new ids and new times."""
    history.sql("DELETE FROM messages WHERE session_id = ?", session)
    for role, content in rows:
        history.message(session, role, content)


def snapshot(history, path):
    with closing(sqlite3.connect(path)) as target:
        history.db.backup(target)
    return path


def remove(history):
    history.close()
    if WINDOWS:  # An open file cannot be deleted there. The app lets go of it whenever it is idle.
        pool_for(history.path).close()
    for path in history.home.glob("state.db*"):
        path.unlink()


def replace(history, source=None):
    """With a snapshot, or with a database that starts again."""
    remove(history)
    if source is None:
        clock = history.clock
        history.__init__(history.home)
        history.clock = clock
    else:
        shutil.copyfile(source, history.path)
        history.db = sqlite3.connect(history.path, isolation_level=None, check_same_thread=False)


def merge_file(history, path):
    return import_history(Profile("default", history.path, "hermes"), [path]).outcomes


def merge(history, *sessions):
    """Import sessions as the oldest exports have them: with no ids and no times. Each is an id, texts and columns."""
    path = history.home.parent / "told.jsonl"
    with path.open("w") as file:
        for key, words, columns in sessions:
            rows = [{"role": ("user", "assistant")[at % 2], "content": word} for at, word in enumerate(words)]
            print(json.dumps({"id": key, "source": "cli", **columns, "messages": rows}), file=file)
    return merge_file(history, path)


def ids(session):
    return [message["id"] for message in cli("show", "--json", session).json["messages"]]


def everything(*words):
    """Every transcript, the hits for these words and every total, but for what tells that they are kept."""

    def plain(conversation):
        return {key: value for key, value in conversation.items() if key not in ("kept", "expires_at")}

    return {
        "shown": [plain(cli("show", "--json", "--", key).json) for key in listed()],
        "hits": [[*map(plain, cli("search", "--json", "--limit", 0, word).json)] for word in words],
        "totals": [cli("stats", "--by", by, "--json").json for by in ("model", "day", "tool")],
    }


def _contents(path):
    """Give a file's bytes, every compressed frame that lies in one piece in them, and every block in its tables."""
    yield (data := path.read_bytes())
    frames = [data[found.start() : found.start() + 100_000] for found in re.finditer(re.escape(_ZSTD_FRAME), data)]
    if path.name == "archive.db":
        with closing(sqlite3.connect(path)) as connection:
            for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                cells = (cell for row in connection.execute(f"SELECT * FROM {table}") for cell in row)
                frames += [cell for cell in cells if isinstance(cell, bytes) and cell.startswith(_ZSTD_FRAME)]
    for frame in frames:
        with suppress(zstd.ZstdError):
            yield zstd.ZstdDecompressor().decompress(frame)


def files_holding(folder, word):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path.name for path in files if path.exists() and any(word.encode() in each for each in _contents(path))]
