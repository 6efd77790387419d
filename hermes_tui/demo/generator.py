"""Generating a Hermes database: the demo's few hundred conversations, or a large archive to measure with."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import cycle
from pathlib import Path
from random import Random
from typing import NamedTuple

from hermes_tui.demo.filler import Filler
from hermes_tui.demo.saving import Saver
from hermes_tui.demo.scripts import DemoTurn, Script, load_scripts
from hermes_tui.demo.sessions import DELEGATING_TOOL, DemoModel, DemoSession
from hermes_tui.store.layout import prepare_own_database

LONG_TITLE = "the long one"
_DAY = 86_400
_HALF_YEAR = 182 * _DAY
_HUGE_RESULT_BYTES = 4 * 2**20
_WRITTEN_SESSIONS = 1000  # Larger archives are padded with filler.
_PADDING_TURNS = 13
_MODELS = (
    DemoModel("claude-sonnet-4-5", "anthropic", "estimated", 3),
    DemoModel("deepseek-chat", "deepseek", "estimated", 0.28),
    DemoModel("anthropic/claude-opus-4.5", "openrouter", "actual", 5),
    DemoModel("claude-sonnet-4-5", "anthropic", "estimated", 3),
    DemoModel("gpt-5-codex", "openai-codex", "included", 0),
    DemoModel("moonshotai/kimi-k2", "openrouter", "actual", 0.6),
    DemoModel("qwen3:32b", "custom", "unknown", 0),
)
_SOURCES = {"cli": 10, "telegram": 5, "discord": 2, "slack": 3}
_SHAPES = {"plain": 70, "chain": 6, "compacted": 8, "undone": 6, "branch": 5, "reset": 4, "interrupted": 1}
_SESSIONS_IN = {"chain": 3, "branch": 2, "reset": 2}


class DemoPlan(NamedTuple):
    script: Script
    model: DemoModel
    age: float
    showcase: bool = False


def generate(
    path: Path,
    sessions: int = 320,
    longest: int = 0,
    hermes_search: bool = False,
    seed: int = 1,
    now: float | None = None,
) -> None:
    """Write a new database with `sessions` session rows. The same arguments give the same rows.

    `longest` adds a conversation of that many messages and pads the others to about 40 each.
    `hermes_search` adds Hermes' own full-text tables.
    """
    if path.exists():
        raise FileExistsError(path)
    random, now = Random(seed), time.time() if now is None else now
    filler = Filler(random) if longest or sessions > _WRITTEN_SESSIONS else None
    plans = sorted(_plans(random, sessions - bool(longest)), key=lambda plan: -plan.age)
    prepare_own_database(path, hermes_search=hermes_search)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("PRAGMA synchronous = OFF")
        saver = Saver(connection)
        if filler and longest:
            saver.save(_long_session(random, filler, longest), ended_at=now - _HALF_YEAR, archived=False)
        for script, model, age, showcase in plans:
            if filler and not showcase:
                script = script._replace(turns=(*script.turns, *filler.turns(random.randint(0, 2 * _PADDING_TURNS))))
            archived = age > 30 * _DAY and random.random() < 0.08
            saver.save(_perform(random, script, model), ended_at=now - age, archived=archived)
        connection.commit()
        connection.execute("PRAGMA journal_mode = WAL")


def _sessions_in(script: Script) -> int:
    return _SESSIONS_IN.get(script.shape, 1) + sum(turn.tool == DELEGATING_TOOL for turn in script.turns)


def _plans(random: Random, sessions: int) -> Iterator[DemoPlan]:
    candidates = _candidates(random)
    while sessions > 0:
        plan = next(candidates)
        if _sessions_in(plan.script) <= sessions:
            sessions -= _sessions_in(plan.script)
            yield plan


def _candidates(random: Random) -> Iterator[DemoPlan]:
    scripts = load_scripts()
    for rank, (script, model) in enumerate(zip(scripts["showcase"], cycle(_MODELS))):
        yield DemoPlan(script, model, 240 + 1500 * rank**2, showcase=True)
    random.shuffle(scripts["everyday"])
    everyday = cycle(scripts["everyday"])
    while True:
        age = 2 * _DAY + (_HALF_YEAR - 3 * _DAY) * random.random() ** 1.4
        if random.random() < 0.14:
            yield DemoPlan(random.choice(scripts["cron"])._replace(source="cron"), _MODELS[1], age)
        else:
            script = next(everyday)
            source, shape = _draw(random, _SOURCES), _draw(random, _SHAPES)
            delegates = any(turn.tool == DELEGATING_TOOL for turn in script.turns)
            title = "" if random.random() < 0.07 else script.title
            script = script._replace(title=title, source=source, shape="plain" if delegates else shape)
            yield DemoPlan(script, random.choice(_MODELS), age)


def _draw(random: Random, weights: dict[str, int]) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


def _split(turns: Sequence[DemoTurn], parts: int) -> list[Sequence[DemoTurn]]:
    """Nearly equal parts, the longer ones first."""
    bounds = [-(-len(turns) * part // parts) for part in range(parts + 1)]
    return [turns[bounds[part] : bounds[part + 1]] for part in range(parts)]


def _perform(random: Random, script: Script, model: DemoModel) -> DemoSession:
    root = session = DemoSession(random, script.source, model, script.title or None, script.folder)
    if root.title and script.source != "cron":
        root.side_tasks.append("title_generation")
    first, *later = _split(script.turns, 3 if script.shape == "chain" else 2)
    for turn in first:
        session.play(turn)
    for part in later:
        session = _next_part(session, script.shape, part)
        for turn in part:
            session.play(turn, interrupted=script.shape == "interrupted" and turn is part[-1])
    if script.shape != "interrupted":
        session.end_reason = {"cli": "cli_close", "cron": "cron_complete"}.get(script.source, "agent_close")
    return root


def _next_part(session: DemoSession, shape: str, turns: Sequence[DemoTurn]) -> DemoSession:
    """The session in which a conversation of this shape goes on."""
    if shape == "chain":
        return session.compress(session.title)
    if shape == "branch":
        branch = session.child(session.title, "_branched_from")
        branch.rows, session.end_reason = session.live_copies(), "branched"
        return branch
    if shape == "reset":
        session.end_reason = "session_reset"
        return session.child(None, "_reset_from")
    if shape == "compacted":
        session.compact()
    elif shape == "undone" and turns:
        session.play_and_undo(DemoTurn(turns[0].ask, turns[0].answer.partition("\n")[0]))
    return session


def _long_session(random: Random, filler: Filler, messages: int) -> DemoSession:
    session = DemoSession(random, "cli", _MODELS[0], LONG_TITLE, end_reason="cli_close")
    turns = filler.turns(max(2, messages // 3))
    middle = len(turns) // 2 | 1  # The odd turns call a tool.
    log = filler.text(_HUGE_RESULT_BYTES * 5 // 4)[:_HUGE_RESULT_BYTES]
    turns[middle] = turns[middle]._replace(tool="terminal", argument="cat build.log", result=log)
    for turn in turns:
        session.play(turn)
    return session
