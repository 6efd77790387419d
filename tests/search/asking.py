"""Short ways to ask a question and to make what is asked about."""

import time

from hermes_tui.api.search import Searcher
from hermes_tui.model.wrappers import summary_content
from hermes_tui.query.language import parse_query
from hermes_tui.system.folders import cache_folder
from tests.support.commands import cli


def results(query, *options):
    return cli("search", "--json", "--limit", 0, *options, "--", query).json


def ranked(query, *options):
    return [each["id"] for each in results(query, *options)]


def found(query):
    return set(ranked(query))


def matched(archive, text, *, typing=False):
    """From the archive as the last sync left it."""
    return {match.id for match in Searcher(archive).find(parse_query(text, typing=typing)).matches}


def undo(history, *message_ids):
    for message_id in message_ids:
        history.sql("UPDATE messages SET active = 0 WHERE id = ?", message_id)


def compact(history, session_id, summary, keep=0):
    """In place: the old rows are marked, and the summary and copies of the last `keep` follow."""
    columns = ("role", "content", "tool_calls", "tool_call_id", "tool_name", "reasoning", "timestamp")
    select = f"SELECT {', '.join(columns)} FROM messages WHERE session_id = ? AND active ORDER BY id"
    live = history.sql(select, session_id)
    history.sql("UPDATE messages SET active = 0, compacted = 1 WHERE session_id = ? AND active", session_id)
    summary_id = history.message(session_id, "user", summary_content(summary))
    for row in live[-keep:] if keep else ():
        history.insert("messages", session_id=session_id, **dict(zip(columns, row, strict=True)))
    return summary_id


def delete_session(history, session_id):
    """As a person does. The chat is pinned first, since age never takes a pinned one."""
    if not history.sql("SELECT 1 FROM pragma_table_info('sessions') WHERE name = 'pinned'"):
        history.sql("ALTER TABLE sessions ADD COLUMN pinned INTEGER")
    history.sql("UPDATE sessions SET pinned = 1 WHERE id = ?", session_id)
    cli("list")
    history.sql("DELETE FROM messages WHERE session_id = ?", session_id)
    history.sql("DELETE FROM sessions WHERE id = ?", session_id)


def cache_files():
    return [path for path in cache_folder().rglob("*") if path.is_file()]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
