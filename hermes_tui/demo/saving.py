"""Storing generated families of sessions."""

import json
import sqlite3
from collections import Counter
from datetime import UTC, datetime

from hermes_tui.demo.sessions import Row, Session

_SYSTEM_PROMPT = "You are a careful assistant with a terminal. Answer in the language of the question."
_INSERT_MESSAGE = f"INSERT INTO messages (session_id, {', '.join(Row._fields)}) VALUES (?{', ?' * len(Row._fields)})"


class Saver:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._titles: Counter[str] = Counter()

    def save(self, root: Session, *, ended_at: float, archived: bool) -> None:
        """Store a family so that its last message has the time `ended_at`."""
        family = root.family()
        shift = ended_at - max(session.clock for session in family)
        for session in family:
            stamp = datetime.fromtimestamp(session.started_at + shift, UTC).strftime("%Y%m%d_%H%M%S")
            unique = f"{session.random.getrandbits(24):06x}"
            session.id = f"cron_{unique}_{stamp}" if session.source == "cron" else f"{stamp}_{unique}"
            self._save_session(session, shift, archived)
            self._save_usage(session)
            rows = ((session.id, row.timestamp + shift, *row[1:]) for row in session.rows)
            self._connection.executemany(_INSERT_MESSAGE, rows)

    def _unique_title(self, session: Session, started_at: float) -> str | None:
        if (title := session.title) is None:
            return None
        if session.source == "cron":
            title += datetime.fromtimestamp(started_at, UTC).strftime(" · %Y-%m-%d")
        self._titles[title] += 1
        return title if self._titles[title] == 1 else f"{title} #{self._titles[title]}"

    def _save_session(self, session: Session, shift: float, archived: bool) -> None:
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
            **_usage(session),
        )

    def _save_usage(self, session: Session) -> None:
        self._insert("session_model_usage", session_id=session.id, **_usage(session))
        for task, calls in Counter(session.side_tasks).items():
            self._insert(
                "session_model_usage",
                session_id=session.id,
                task=task,
                model="google/gemini-2.5-flash",
                billing_provider="openrouter",
                api_call_count=calls,
                input_tokens=2400 * calls,
                output_tokens=120 * calls,
                estimated_cost_usd=0.001 * calls,
                cost_status="estimated",
            )

    def _insert(self, table: str, **values: object) -> None:
        marks = ", ".join("?" * len(values))
        self._connection.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", tuple(values.values()))


def _usage(session: Session) -> dict[str, object]:
    model = session.model
    weighted_tokens = session.input_tokens + session.cache_read_tokens / 10 + session.output_tokens * 5
    cost = round(weighted_tokens * model.dollars_per_million / 1e6, 6)
    return {
        "model": model.name,
        "billing_provider": model.provider,
        "input_tokens": session.input_tokens,
        "output_tokens": session.output_tokens,
        "cache_read_tokens": session.cache_read_tokens,
        "reasoning_tokens": session.reasoning_tokens,
        "api_call_count": session.api_calls,
        "cost_status": model.cost_status,
        "estimated_cost_usd": cost,
        **({"actual_cost_usd": cost} if model.cost_status == "actual" else {}),
    }
