"""A child process with limits on time and output. However it ends, all that it started ends with it."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hermes_tui.agent.threads import to_completion
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.process_group import APART, ProcessGroup
from hermes_tui.system.processes import HAS_PROC, Offspring, helper_command, marking_variable
from hermes_tui.system.supervisor import LONGEST_ENDING_SECONDS

_LOOK_SECONDS = 0.5


class Finished(NamedTuple):
    output: str
    exit_code: int | None
    """None if it ran out of time."""


class _Output:
    """Keeps the start and the end."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = self._tail = b""
        self._total = 0

    def collect(self, process: "subprocess.Popen[bytes]") -> None:
        if process.stdout:
            with process.stdout:
                while chunk := process.stdout.read(65536):
                    self._total += len(chunk)
                    room = self._half - len(self._head)
                    self._head, self._tail = self._head + chunk[:room], (self._tail + chunk[room:])[-self._half :]

    def text(self) -> str:
        omitted = self._total - len(self._head) - len(self._tail)
        gap = f"\n[… {omitted} bytes left out …]\n".encode() if omitted else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class _Child:
    def __init__(
        self, command: str | Sequence[str], folder: Path, environment: Mapping[str, str] | None, limit: int
    ) -> None:
        self.process = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=folder,
            env=environment,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **APART,
        )
        self._group = ProcessGroup(self.process.pid)
        self._output = _Output(limit)
        self._collector = threading.Thread(target=self._output.collect, args=(self.process,), daemon=True)
        self._collector.start()

    def write(self, data: bytes) -> None:
        with suppress_and_log(OSError, ValueError):
            while data and self.process.stdin:
                data = data[self.process.stdin.write(data) :]

    def close_input(self) -> None:
        with suppress_and_log(OSError):
            if self.process.stdin:
                self.process.stdin.close()

    async def exit_code(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while (code := self.process.poll()) is None and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return code

    def kill(self) -> None:
        self._group.kill()
        self.process.wait()

    async def finished(self, exit_code: int | None) -> Finished:
        await asyncio.to_thread(self._collector.join, 2)
        return Finished(self._output.text(), exit_code)


async def run_process(
    command: Sequence[str],
    *,
    folder: Path,
    environment: Mapping[str, str] | None,
    seconds: float,
    limit: int,
    stdin: bytes = b"",
) -> Finished:
    """For a program that stays in its process group, as our helpers do."""
    child = _Child(command, folder, environment, limit)

    def feed() -> None:
        child.write(stdin)
        child.close_input()

    threading.Thread(target=feed, daemon=True).start()
    try:
        exit_code = await child.exit_code(seconds)
    finally:
        child.kill()
    return await child.finished(exit_code)


async def run_command(
    command: str | Sequence[str], *, folder: Path, environment: Mapping[str, str], seconds: float, limit: int
) -> Finished:
    """For any command. What it starts ends with it, even if that has left its group, its session and its parent."""
    if sys.platform == "win32":  # There, nothing can leave the group.
        return await run_process(command, folder=folder, environment=environment, seconds=seconds, limit=limit)
    run = _supervised if HAS_PROC else _watched
    return await run(command, folder, environment, seconds, limit)


async def _supervised(
    command: str | Sequence[str], folder: Path, environment: Mapping[str, str], seconds: float, limit: int
) -> Finished:
    child = _Child(helper_command("hermes_tui.system.supervisor"), folder, environment, limit)

    def stop() -> None:
        child.close_input()
        try:
            child.process.wait(2 * LONGEST_ENDING_SECONDS)
        except subprocess.TimeoutExpired as error:
            handled(error)
            child.kill()

    # The environment goes along as data, because Python adds a locale to its own.
    job = json.dumps({"command": command, "environment": dict(environment)})
    try:
        await to_completion(lambda: child.write(job.encode() + b"\n"))
        exit_code = await child.exit_code(seconds)
    finally:
        await to_completion(stop)
    return await child.finished(exit_code)


async def _watched(
    command: str | Sequence[str], folder: Path, environment: Mapping[str, str], seconds: float, limit: int
) -> Finished:
    """Where orphans cannot be adopted, they are known by an earlier look or by a variable that they inherited."""
    variable = marking_variable()
    child = _Child(command, folder, {**environment, variable: "1"}, limit)
    child.close_input()
    offspring, deadline = Offspring(child.process.pid), time.monotonic() + seconds

    def stop() -> None:
        if child.process.returncode is None:
            offspring.note()
        child.kill()
        offspring.kill(variable)

    try:
        while (exit_code := await child.exit_code(_LOOK_SECONDS)) is None and time.monotonic() < deadline:
            await to_completion(offspring.note)
    finally:
        await to_completion(stop)
    return await child.finished(exit_code)
