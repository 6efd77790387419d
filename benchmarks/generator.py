"""Generating a Hermes database of any size, to measure with."""

import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.filler import Filler, NaturalFiller
from hermes_tui.demo.sample import new_database
from hermes_tui.demo.scripts import DemoTurn, Script, job_runs, template_scripts
from hermes_tui.demo.sessions import MODELS, DemoTools, performed
from hermes_tui.text.figures import DAY

LONG_TITLE = "the long one"
_HALF_YEAR = 182 * DAY
_HUGE_RESULT_BYTES = 4 * 2**20
_WRITTEN_SESSIONS = 1000  # Larger archives are padded with filler.
_PADDING_TURNS = 13
_JOB_MODEL = "deepseek-chat"
_SOURCES = {"cli": 10, "telegram": 5, "discord": 2, "slack": 3}
_SHAPES = {"plain": 70, "chain": 6, "compacted": 8, "undone": 6, "branch": 5, "reset": 4, "interrupted": 1}
_SESSIONS_IN = {"chain": 3, "branch": 2, "reset": 2}


class DemoPlan(NamedTuple):
    script: Script
    age: float
    shape: str = "plain"

    @property
    def sessions(self) -> int:
        return _SESSIONS_IN.get(self.shape, 1) + _delegations(self.script)


def generate(
    path: Path,
    sessions: int = 320,
    longest: int = 0,
    hermes_search: bool = False,
    seed: int = 1,
    now: float | None = None,
    text: Path | None = None,
) -> None:
    """Write a new database with `sessions` session rows. The same arguments give the same rows.

    `longest` adds a conversation of that many messages and pads the others to about 40 each.
    `hermes_search` adds Hermes' own full-text tables. `text` is a folder of files to take the padding from.
    """
    random, tools, now = Random(seed), DemoTools({}), time.time() if now is None else now
    filler = Filler(random) if longest or sessions > _WRITTEN_SESSIONS else None
    filler = NaturalFiller(random, text) if text else filler
    plans = sorted(_plans(random, sessions - bool(longest)), key=lambda plan: -plan.age)
    with new_database(path, hermes_search=hermes_search) as saver:
        if filler and longest:
            saver.save(performed(_long_script(filler, longest), random, tools), ended_at=now - _HALF_YEAR)
        for script, age, shape in plans:
            padding = filler.turns(random.randint(0, 2 * _PADDING_TURNS)) if filler else []
            script = script._replace(turns=_shaped([*script.turns, *padding], shape))
            archived = age > 30 * DAY and random.random() < 0.08
            saver.save(performed(script, random, tools), ended_at=now - age, archived=archived)


def _delegations(script: Script) -> int:
    return sum("delegate" in step for turn in script.turns for step in turn.steps)


def _plans(random: Random, sessions: int) -> Iterator[DemoPlan]:
    candidates = _candidates(random)
    while sessions > 0:
        if (plan := next(candidates)).sessions <= sessions:
            sessions -= plan.sessions
            yield plan


def _candidates(random: Random) -> Iterator[DemoPlan]:
    scripts, runs = (
        [script for variants in template_scripts() for script in variants],
        [run for run in job_runs() if run.model == _JOB_MODEL],
    )
    random.shuffle(scripts)
    everyday = cycle(scripts)
    while True:
        age = 240 + (_HALF_YEAR - DAY) * random.random() ** 1.4
        if random.random() < 0.14:
            yield DemoPlan(random.choice(runs), age)
        else:
            script = next(everyday)
            source, shape = _draw(random, _SOURCES), _draw(random, _SHAPES)
            title = "" if random.random() < 0.07 else script.title
            script = script._replace(title=title, source=source, model=random.choice(list(MODELS)))
            yield DemoPlan(script, age, "plain" if _delegations(script) else shape)


def _draw(random: Random, weights: dict[str, int]) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


def _shaped(turns: list[DemoTurn], shape: str) -> tuple[DemoTurn, ...]:
    middle = len(turns) // 2
    match shape:
        case "chain":
            for at in (len(turns) // 3, len(turns) * 2 // 3):
                turns[at] = turns[at]._replace(before="compress")
        case "compacted":
            turns[middle] = turns[middle]._replace(before="compact")
        case "branch":
            turns[middle] = turns[middle]._replace(before="branch")
        case "reset":
            turns[middle] = turns[middle]._replace(before="reset")
        case "undone":
            turns.insert(middle, DemoTurn(turns[middle].ask, turns[middle].answer.partition("\n")[0], undone=True))
        case "interrupted":
            turns[-1] = DemoTurn(turns[-1].ask, steps=({"run": "make", "unanswered": True},))
    return tuple(turns)


def _long_script(filler: Filler, messages: int) -> Script:
    turns = filler.turns(max(2, messages // 3))
    middle = len(turns) // 2 | 1  # The odd turns call a tool.
    log = filler.text(_HUGE_RESULT_BYTES * 5 // 4)[:_HUGE_RESULT_BYTES]
    turns[middle] = turns[middle]._replace(steps=({"run": "cat build.log", "out": log},))
    return Script(LONG_TITLE, tuple(turns))
