"""What Hermes does to its database, and ways to look at the result."""

import shutil
import sqlite3
from contextlib import closing

from hermes_tui.api.importing import import_history
from hermes_tui.config.profiles import Profile
from hermes_tui.readers.connections import pool_for
from tests.support.commands import cli
from tests.support.damage import listed
from tests.support.platforms import WINDOWS


def keep(*arguments):
    done = cli("keep", *arguments)
    assert done.status == 0, done.err
    return done


def prune(history, *sessions):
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


def files_holding(folder, word):
    return [path.name for path in folder.rglob("*") if path.is_file() and word.encode() in path.read_bytes()]
