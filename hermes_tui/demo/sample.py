"""Writing the demo's home: the database, an archive, Hermes' log of model calls, and some notes."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from pathlib import Path
from random import Random

from hermes_tui.api.archive import Archive
from hermes_tui.api.edit import set_pinned, set_tags
from hermes_tui.api.trash import trash_ids, undelete
from hermes_tui.config.profiles import Profile
from hermes_tui.demo.routines import diary, job_runs
from hermes_tui.demo.saving import new_database
from hermes_tui.demo.scripts import Script, read_table, template_scripts, written_scripts
from hermes_tui.demo.sessions import DemoSession, performed
from hermes_tui.demo.tools import DemoTools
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
    """Returns the script of each conversation, by its id."""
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
