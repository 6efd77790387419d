"""Storing generated families of sessions."""

import json
import sqlite3
import zlib
from collections import Counter
from datetime import UTC, datetime

from hermes_tui.demo.sessions import DemoModel, DemoRow, DemoSession, DemoSpending

_SYSTEM_PROMPT = "You are a careful assistant with a terminal. Answer in the language of the question."
_INSERT_MESSAGE = (
    f"INSERT INTO messages (session_id, {', '.join(DemoRow._fields)}) VALUES (?{', ?' * len(DemoRow._fields)})"
)


class Saver:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._titles: Counter[str] = Counter()
        self._cron_runs: Counter[str] = Counter()

    def save(self, root: DemoSession, *, ended_at: float, archived: bool) -> None:
        """Store a family so that its last message has the time `ended_at`."""
        family = root.family()
        shift = ended_at - max(session.clock for session in family)
        for session in family:
            session.id = self._new_id(session, session.started_at + shift)
            self._save_session(session, shift, archived)
            self._save_usage(session)
            rows = ((session.id, *row._replace(timestamp=row.timestamp + shift)) for row in session.rows)
            self._connection.executemany(_INSERT_MESSAGE, rows)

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
            title += datetime.fromtimestamp(started_at, UTC).strftime(" · %Y-%m-%d")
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
            **_usage(session.model, session.spent),
        )

    def _save_usage(self, session: DemoSession) -> None:
        self._insert("session_model_usage", session_id=session.id, **_usage(session.model, session.spent))
        for task, calls in Counter(session.side_tasks).items():
            spent = DemoSpending(input_tokens=2400 * calls, output_tokens=120 * calls, api_call_count=calls)
            self._insert("session_model_usage", session_id=session.id, task=task, **_usage(session.model, spent))

    def _insert(self, table: str, **values: object) -> None:
        marks = ", ".join("?" * len(values))
        self._connection.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", tuple(values.values()))


def _usage(model: DemoModel, spent: DemoSpending) -> dict[str, object]:
    weighted_tokens = spent.input_tokens + spent.cache_read_tokens / 10 + spent.output_tokens * 5
    cost = round(weighted_tokens * model.dollars_per_million / 1e6, 6)
    return {
        **vars(spent),
        "model": model.name,
        "billing_provider": model.provider,
        "cost_status": model.cost_status,
        "estimated_cost_usd": cost,
        **({"actual_cost_usd": cost} if model.cost_status == "actual" else {}),
    }
