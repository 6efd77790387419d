"""Scripts that are worked out and not written: the runs of scheduled jobs, and a chat that lasts a month."""

from collections.abc import Iterator
from random import Random
from typing import Any

from hermes_tui.demo.scripts import DemoTurn, Script, filled, read_table
from hermes_tui.text.figures import DAY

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
    """Each evening the day's run is logged, and a question follows."""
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
