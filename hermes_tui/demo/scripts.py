"""The demo's conversations as scripts: those of the TOML files, the runs of scheduled jobs, and a month's diary."""

import tomllib
from collections.abc import Iterator, Mapping
from importlib.resources import files
from random import Random
from typing import Any, Literal, NamedTuple

from hermes_tui.text.figures import DAY

_SUBJECT = "<subject>"
DemoStep = Mapping[str, Any]
"""One tool call. sessions.py has the kinds."""


class DemoTurn(NamedTuple):
    ask: str
    answer: str = ""
    """Without one, the run was interrupted."""
    think: str = ""
    steps: tuple[DemoStep, ...] = ()
    image: bool = False
    before: Literal["", "compress", "compact", "branch", "reset"] = ""
    """What happens to the session first."""
    undone: bool = False
    fork: "Script | None" = None
    """A conversation that branches off after this turn."""
    pause: float = 0
    """Seconds since the turn before began, if it is not a few minutes."""


class Script(NamedTuple):
    """One conversation: a `[[chat]]` of the TOML files, with its `turns`."""

    title: str
    turns: tuple[DemoTurn, ...]
    source: str = "cli"
    folder: str = ""
    model: str = ""
    minutes_ago: int = 0
    day: int = 0
    """How many days ago it ended, `at` a local time. Today's have `minutes_ago` instead."""
    at: str = ""
    archived: bool = False
    pinned: bool = False
    tags: tuple[str, ...] = ()
    kept: bool = False
    """Whether Hermes has pruned it."""


def read_table(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(f"{name}.toml").read_text("utf-8"))


def _turn(table: dict[str, Any]) -> DemoTurn:
    turn = DemoTurn(**table)
    fork = _script(table["fork"]) if "fork" in table else None
    return turn._replace(answer=turn.answer.strip(), steps=tuple(turn.steps), fork=fork)


def _script(table: dict[str, Any]) -> Script:
    return Script(**table)._replace(turns=tuple(map(_turn, table["turns"])))


def written_scripts() -> list[Script]:
    return [_script(table) for name in ("stories", "questions") for table in read_table(name)["chat"]]


def filled(value: Any, blank: str, text: str) -> Any:
    """Replace a blank in every text of a table."""
    if isinstance(value, dict):
        return {key: filled(item, blank, text) for key, item in value.items()}
    if isinstance(value, list):
        return [filled(item, blank, text) for item in value]
    return value.replace(blank, text) if isinstance(value, str) else value


def template_scripts() -> list[list[Script]]:
    """Give, for each template, a script for each of its titles and subjects."""

    def variants(subjects: list[str], other_titles: list[str], title: str, **rest: Any) -> list[Script]:
        titles = (title, *other_titles)
        return [_script(filled({"title": each, **rest}, _SUBJECT, subject)) for each in titles for subject in subjects]

    return [variants(**table) for table in read_table("templates")["chat"]]


_JOB_DAYS = 63
_LONG_RUN_KILOMETRES = 10
_SHORTENED_ON = {14: "compact", 23: "compress"}
_DELEGATES_ON = 25


def _changes(count: int) -> str:
    return "\n".join(f"SKU-{1000 + item * 7}  £{8 + item % 31}.50 -> £{8 + item * 3 % 29}.99" for item in range(count))


def job_runs() -> Iterator[Script]:
    for job in read_table("routines")["job"]:
        for day in range(0, _JOB_DAYS, job["every"]):
            run = filled(job, "<number>", str(74 - day // 2))
            step, answer = {"run": run["run"], "out": run["out"]}, run["answer"]
            if "pages" in run:
                step["out"] = _changes(run["pages"] * (run["busy_factor"] if day < 7 else 1))
            if day in run.get("fails_on", ()):
                step, answer = step | {"out": run["failure"], "exit": 1}, run["alarm"]
            turn = DemoTurn(run["ask"], answer, steps=(step,))
            yield Script(run["title"], (turn,), "cron", model=run.get("model", "deepseek-chat"), day=day, at=run["at"])


def _run_logged(random: Random, kilometres: int, total: int) -> DemoTurn:
    pace = random.randint(372, 402)
    ask = f"Ran {kilometres} km in {kilometres * pace // 60} minutes."
    answer = f"Logged, at **{pace // 60}:{pace % 60:02} a kilometre**. That makes {total} km so far."
    if kilometres < _LONG_RUN_KILOMETRES:
        return DemoTurn(ask, answer)
    # The watch's samples are what makes the context, and so the cost, grow.
    seconds = range(0, kilometres * pace, 2)
    samples = (f"{at},{at / pace:.3f},{138 + at // 400 + random.randint(-3, 3)}" for at in seconds)
    step = {"run": "fit2csv ~/watch/latest.fit", "out": "\n".join(["second,km,pulse", *samples])}
    return DemoTurn(f"{ask} Have a look at the watch data.", f"{answer} Your pulse rose gently.", steps=(step,))


def diary(random: Random) -> Script:
    """Make a month-long chat: each evening the day's run is logged, and a question follows."""
    table = read_table("routines")["diary"]
    turns: list[DemoTurn] = []
    total = 0
    for day, (kilometres, remark, reply) in enumerate(table["days"]):
        before: Any = _SHORTENED_ON.get(day, "")
        if kilometres:
            total += kilometres
            turns.append(_run_logged(random, kilometres, total)._replace(pause=DAY if turns else 0))
        steps = (table["errand"],) if day == _DELEGATES_ON else ()
        turns.append(DemoTurn(remark, reply, steps=steps, before=before, pause=0 if kilometres else DAY))
    return Script(table["title"], tuple(turns), "telegram", day=1, at="20:50", tags=("running",))
