"""However a command ends, all that it started ends too, and nothing else."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from hermes_tui.system import running
from hermes_tui.system.processes import (
    helper_command,
    is_running,
    kill_families,
    kill_orphans,
    marked_processes,
    marking_variable,
)
from tests.continuing.driver import until
from tests.support.model_server import Step

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's setsid and timeout")
SLEEPER = "sh -c 'echo $$ >> pids; exec sleep 25'"
RUNAWAYS = [f"timeout 25 {SLEEPER} &", f"setsid {SLEEPER} &", f"(setsid {SLEEPER} &);"]
UNMARKED = f"(env -i {shutil.which('setsid')} {SLEEPER} &);"
DEAF = f"(trap '' TERM; setsid {SLEEPER} &);"


def pids():
    return [int(pid) for pid in Path("pids").read_text().split()] if Path("pids").exists() else []


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "25"], start_new_session=True) as other:
        yield
        survived = other.poll() is None
        other.kill()
    assert survived


@pytest.fixture(params=[True, False])
def adopts(request, monkeypatch):
    """On macOS the supervisor cannot adopt orphans."""
    *python, code = helper_command("hermes_tui.system.supervisor")
    if not request.param:
        code = code.replace("main()", "main.__globals__['_adopt_orphans'] = lambda: False; main()")
    monkeypatch.setattr(running, "helper_command", lambda module: [*python, code])
    return request.param


async def test_a_cancel_ends_those_that_left_the_group(agent, server, bystander, adopts):
    starts = [*RUNAWAYS, DEAF, *([UNMARKED] if adopts else [])]
    server.script, agent.answers = [Step(calls=[("terminal", {"command": " ".join([*starts, "sleep 25"])})])], ["once"]
    run = agent.start()
    await until(lambda: len(pids()) == len(starts))
    run.cancel()
    assert (await run).outcome == "cancelled"
    if not adopts:  # There, nobody waits for the signal to land.
        await asyncio.wait_for(until(lambda: not any(map(is_running, pids()))), 10)
    assert list(filter(is_running, pids())) == []


@pytest.mark.quick_cases("kill -9 0-137", "exit 3-3")
@pytest.mark.parametrize(("end", "status"), [("sleep 25", 124), ("kill -9 0", 137), ("exit 3", 3)])
async def test_so_do_the_time_limit_and_the_commands_own_end(agent, bystander, end, status):
    wait = "until [ $(cat pids 2>&- | wc -l) = 4 ]; do sleep 0.01; done;"
    arguments = {"command": " ".join([*RUNAWAYS, UNMARKED, wait, end]), "timeout": 2 if status == 124 else 60}
    assert (await agent.call("terminal", arguments, "once"))["exit_code"] == status
    assert list(filter(is_running, pids())) == []


async def test_a_command_may_tidy_up_and_is_stopped_even_if_we_are_killed():
    command = f"trap 'touch tidied' TERM; setsid {SLEEPER} & wait"
    call = f"run_command({['sh', '-c', command]!r}, folder='.', environment=os.environ, seconds=60, limit=9)"
    *python, code = helper_command("hermes_tui.system.running", "run_command")
    with subprocess.Popen([*python, code.replace("run_command()", f"import asyncio, os; asyncio.run({call})")]) as we:
        await until(pids)
        we.kill()
    await asyncio.wait_for(until(lambda: Path("tidied").exists() and not is_running(pids()[0])), 20)


async def test_only_the_young_orphans_of_a_marked_process_are_killed(bystander):
    mark = marking_variable()
    with subprocess.Popen(["sh"], stdin=subprocess.PIPE, bufsize=0, env={**os.environ, mark: "1"}) as parent:

        async def start(line):
            count = len(pids())
            parent.stdin.write(f"{line}\n".encode())
            await until(lambda: len(pids()) > count)

        await start(f"({SLEEPER} &)")
        await asyncio.sleep(0.3)
        began = time.monotonic() - 0.02
        await start(f"(setsid {SLEEPER} &)")
        await start(f"{SLEEPER} &")
        kill_orphans(mark, time.monotonic() - began)
        await asyncio.wait_for(until(lambda: not is_running(pids()[1])), 10)
        survivors = list(filter(is_running, pids()))
        kill_families(marked_processes(mark))
    assert survivors == [pids()[0], pids()[2]]


def test_a_process_is_told_from_a_zombie_and_from_an_earlier_one_with_its_pid():
    started = psutil.Process().create_time()
    assert [is_running(os.getpid(), each) for each in (None, started, started - 60)] == [True, True, False]
    with subprocess.Popen(["true"]) as child:
        while psutil.Process(child.pid).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.005)
        assert not is_running(child.pid)
    assert [is_running(pid) for pid in (child.pid, -1, 10**30)] == [False] * 3


def test_another_users_process_that_proc_hides_is_running(monkeypatch):
    def not_permitted(pid, number):
        raise PermissionError

    monkeypatch.setattr(os, "kill", not_permitted)
    assert is_running(2**31 - 1)
