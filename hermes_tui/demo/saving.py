"""Storing generated families of sessions."""

import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from hermes_tui.demo.sessions import DemoModel, DemoRow, DemoSession, ModelCall
from hermes_tui.readers.hermes.layout import prepare_own_database

_SYSTEM_PROMPT = "You are a careful assistant with a terminal. Answer in the language of the question."


class Saver:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._titles: Counter[str] = Counter()
        self._cron_runs: Counter[str] = Counter()

    def save(self, root: DemoSession, *, ended_at: float, archived: bool = False) -> float:
        """Store a family so that its last message has the time `ended_at`. Returns when its clock started."""
        family = root.family()
        shift = ended_at - max(session.clock for session in family)
        for session in family:
            session.id = self._new_id(session, session.started_at + shift)
            self._save_session(session, shift, archived)
            self._save_usage(session)
            rows = ((session.id, *row._replace(timestamp=row.timestamp + shift)) for row in session.rows)
            self._connection.executemany(_insertion("messages", ("session_id", *DemoRow._fields)), rows)
        return shift

    def _new_id(self, session: DemoSession, started_at: float) -> str:
        stamp = datetime.fromtimestamp(started_at, UTC).strftime("%Y%m%d_%H%M%S")
        if session.source != "cron":
            return f"{stamp}_{session.random.getrandbits(24):06x}"
        run = f"cron_{zlib.crc32(str(session.title).encode()):08x}_{stamp}"
        self._cron_runs[run] += 1
        return run if self._cron_runs[run] == 1 else f"{run}-{self._cron_runs[run]}"

    def _unique_title(self, session: DemoSession, started_at: float) -> str | None:
        if (title := session.title) is None:
            return None
        if session.source == "cron":
            title += f" · {datetime.fromtimestamp(started_at, UTC).date()}"
        self._titles[title] += 1
        return title if self._titles[title] == 1 else f"{title} #{self._titles[title]}"

    def _save_session(self, session: DemoSession, shift: float, archived: bool) -> None:
        parent_id = session.parent.id if session.parent else None
        live = [row for row in session.rows if row.active]
        self._insert(
            "sessions",
            id=session.id,
            source=session.source,
            title=self._unique_title(session, session.started_at + shift),
            parent_session_id=parent_id,
            model_config=json.dumps({session.marker: parent_id} if session.marker else {}),
            system_prompt=_SYSTEM_PROMPT,
            cwd=session.folder or None,
            started_at=session.started_at + shift,
            ended_at=session.clock + shift if session.end_reason else None,
            end_reason=session.end_reason,
            message_count=len(live),
            tool_call_count=sum(row.tool_calls is not None for row in live),
            archived=archived,
            **_usage(session.model, session.calls),
        )

    def _save_usage(self, session: DemoSession) -> None:
        self._insert("session_model_usage", session_id=session.id, **_usage(session.model, session.calls))
        for task, calls in Counter(session.side_tasks).items():
            spent = [ModelCall(0, 2400, 120)] * calls
            self._insert("session_model_usage", session_id=session.id, task=task, **_usage(session.model, spent))

    def _insert(self, table: str, **values: object) -> None:
        self._connection.execute(_insertion(table, list(values)), tuple(values.values()))


@contextmanager
def new_database(path: Path, *, hermes_search: bool = False) -> Iterator[Saver]:
    if path.exists():
        raise FileExistsError(path)
    prepare_own_database(path, hermes_search=hermes_search)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("PRAGMA synchronous = OFF")
        yield Saver(connection)
        connection.commit()
        connection.execute("PRAGMA journal_mode = WAL")


def _insertion(table: str, columns: Sequence[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def _usage(model: DemoModel, calls: Sequence[ModelCall]) -> dict[str, object]:
    spent = {name: sum(getattr(call, name) for call in calls) for name in ModelCall._fields[1:]}
    weighted_tokens = spent["input_tokens"] + spent["cache_read_tokens"] / 10 + spent["output_tokens"] * 5
    cost = round(weighted_tokens * model.dollars_per_million / 1e6, 6)
    return {
        **spent,
        "api_call_count": len(calls),
        "model": model.name,
        "billing_provider": model.provider,
        "cost_status": model.cost_status,
        "estimated_cost_usd": cost,
        **({"actual_cost_usd": cost} if model.cost_status == "actual" else {}),
    }
