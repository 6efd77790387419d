"""The sessions of a database in Hermes' layout, as records to be merged."""

from collections.abc import Iterator

from hermes_tui.model import cells
from hermes_tui.model.incoming import IncomingSession
from hermes_tui.readers.hermes.call_log import kept_calls
from hermes_tui.readers.hermes.store import Store


def incoming_session(store: Store, session_id: str) -> IncomingSession:
    """Its messages are read when they are asked for."""
    sessions = store.sessions
    columns = sessions.raw(session_id)
    prompt = {"system_prompt": sessions.system_prompt(session_id)} if columns else {}
    usage = sessions.raw_usage([session_id]).get(session_id, [])
    calls = [*kept_calls(store, [session_id])]
    return IncomingSession({**columns, **prompt, "id": session_id}, store.messages.raw(session_id), usage, calls)


def sessions_in(store: Store) -> Iterator[IncomingSession]:
    """Of any schema, and as far as a damaged file can be read."""
    for group in store.sessions.everything(store.sessions.digests()):
        for session in sorted(group, key=lambda each: (each.started_at or 0, each.id)):
            if not cells.is_respelled(session.id):
                yield incoming_session(store, session.id)
