"""Writes the demo's home: Hermes' database and log of model calls, a Claude Code chat, the archive and some notes."""

import json
import sqlite3
import uuid
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from random import Random
from typing import Any

from hermes_tui.api.archive import Archive
from hermes_tui.api.edit import set_pinned, set_tags
from hermes_tui.api.trash import trash_ids, undelete
from hermes_tui.config.profiles import Profile
from hermes_tui.demo.scripts import Script, diary, job_runs, read_table, template_scripts, written_scripts
from hermes_tui.demo.sessions import DemoModel, DemoRow, DemoSession, DemoTools, ModelCall, performed
from hermes_tui.readers.hermes.own_profiles import prepare_own_database
from hermes_tui.system.folders import make_private_file
from hermes_tui.system.sqlite import AMONG
from hermes_tui.text.figures import DAY, MINUTE

_LOGGED_EARLIER_SECONDS = 0.05
"""Hermes logs a call just before it stores the reply."""
_LOGGED_DAYS = 21
"""Older calls have been rotated out of the log."""


def _ended_at(script: Script, now: float) -> float:
    if not script.at:
        return now - script.minutes_ago * MINUTE
    day = date.fromtimestamp(now) - timedelta(days=script.day)
    return datetime.combine(day, time.fromisoformat(script.at)).timestamp()


def _scripts(random: Random) -> Iterator[Script]:
    yield from written_scripts()
    yield from job_runs()
    yield diary(random)
    for rank, variants in enumerate(template_scripts()):
        source = ("cli", "slack", "telegram")[rank % 3]
        yield random.choice(variants)._replace(
            source=source, day=30 + 5 * rank, at=f"{9 + rank}:{10 + 3 * rank}".zfill(5)
        )


def _log_lines(session: DemoSession, started_at: float) -> Iterator[tuple[float, str]]:
    for number, call in enumerate(session.calls, 1):
        moment, prompt = (
            started_at + call.timestamp - _LOGGED_EARLIER_SECONDS,
            call.input_tokens + call.cache_read_tokens,
        )
        stamp = datetime.fromtimestamp(moment).isoformat(" ", "milliseconds").replace(".", ",")
        line = (
            f"{stamp} INFO [{session.id}] agent.conversation_loop: API call #{number}: model={session.model.name} "
            f"provider={session.model.provider} in={prompt} out={call.output_tokens} "
            f"total={prompt + call.output_tokens} latency={1 + call.output_tokens / 60:.1f}s"
        )
        cache = f" cache={call.cache_read_tokens}/{prompt} ({call.cache_read_tokens / prompt:.0%})"
        yield moment, f"{line}{cache if call.cache_read_tokens else ''}\n"


def write_sample(database: Path, now: float) -> dict[str, Script]:
    """Write the database and the log, and give the script of each conversation by its id."""
    random, tools = Random(1), DemoTools(read_table("files"))
    scripts = sorted(_scripts(random), key=lambda script: _ended_at(script, now))
    saved: dict[str, Script] = {}
    log: list[tuple[float, str]] = []
    with new_database(database) as saver:

        def save(script: Script) -> None:
            root = performed(script, random, tools)
            started_at = saver.save(root, ended_at=_ended_at(script, now), archived=script.archived)
            log.extend(line for session in root.family() for line in _log_lines(session, started_at))
            saved[root.id] = script

        for script in (script for script in scripts if script.kept):
            save(script)
        for script in (script for script in scripts if not script.kept and _ended_at(script, now) <= now):
            save(script)
    recent = (line for moment, line in sorted(log) if moment > now - _LOGGED_DAYS * DAY)
    make_private_file(database.parent / "logs" / "agent.log").write_text("".join(recent), encoding="utf-8")
    return saved


def add_notes(profile: Profile, scripts: dict[str, Script]) -> None:
    """Fill the archive, prune some chats as Hermes would, and add the notes. All go by the database's final path."""
    with closing(Archive(profile)) as archive:
        archive.refresh()
        pruned = [key for key, script in scripts.items() if script.kept]
        members = json.dumps([member for key in pruned for member in archive.family(key).lineage.sessions])
        with closing(sqlite3.connect(profile.database)) as connection, connection:
            for table, column in (
                ("messages", "session_id"),
                ("session_model_usage", "session_id"),
                ("sessions", "id"),
            ):
                connection.execute(f"DELETE FROM {table} WHERE {column} {AMONG}", (members,))
        archive.refresh()
        undelete(archive, trash_ids(archive))
        for key, script in scripts.items():
            if script.pinned:
                set_pinned(archive, [archive.family(key).conversation], True)
            if script.tags:
                set_tags(archive, [archive.family(key).conversation], dict.fromkeys(script.tags, True))


_SYSTEM_PROMPT = "You are a careful assistant with a terminal. Answer in the language of the question."


class Saver:
    """Stores generated sessions in a Hermes database."""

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


_SECONDS_APART = 25


def _lines(chat: dict[str, Any], random: Random) -> Iterator[dict[str, Any]]:
    context = 14_000

    def reply(*content: dict[str, Any]) -> dict[str, Any]:
        nonlocal context
        written = random.randint(200, 900)
        usage = {
            "input_tokens": random.randint(3, 40),
            "cache_read_input_tokens": (context := context + written),
            "cache_creation_input_tokens": written,
            "output_tokens": 60 + len(json.dumps(content)) // 4,
        }
        message = {"id": f"msg_{random.getrandbits(64):x}", "model": chat["model"], "content": content, "usage": usage}
        return {"type": "assistant", "message": message}

    for turn in chat["turns"]:
        yield {"type": "user", "message": {"content": turn["ask"]}}
        for step in turn["steps"]:
            call_id = f"toolu_{random.getrandbits(64):x}"
            yield reply({"type": "tool_use", "id": call_id, "name": step["tool"], "input": step["input"]})
            result = {"type": "tool_result", "tool_use_id": call_id, "content": step["out"]}
            yield {"type": "user", "message": {"content": [result | {"is_error": step["out"].startswith("Exit code")}]}}
        yield reply({"type": "text", "text": turn["answer"].strip()})


def write_chats(projects: Path, now: float) -> None:
    """Write the demo's chats with another agent, as Claude Code stores them."""
    random = Random(2)

    def new_id() -> str:
        return str(uuid.UUID(int=random.getrandbits(128), version=4))

    for chat in read_table("claude_code")["chat"]:
        session, lines, parent = new_id(), [*_lines(chat, random)], None
        for number, line in enumerate(lines, 1):
            moment = now - chat["minutes_ago"] * MINUTE - (len(lines) - number) * _SECONDS_APART
            line |= {"parentUuid": parent, "uuid": (parent := new_id()), "sessionId": session, "cwd": chat["folder"]}
            line["timestamp"] = datetime.fromtimestamp(moment, UTC).isoformat()
        lines.append({"type": "ai-title", "aiTitle": chat["title"]})
        file = make_private_file(projects / chat["folder"].replace("/", "-") / f"{session}.jsonl")
        file.write_text("".join(f"{json.dumps(line)}\n" for line in lines), encoding="utf-8")
