"""A child process with limits on time and output. However it ends, its whole process group ends with it."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hermes_tui.system.log import tolerating


class Finished(NamedTuple):
    output: str
    exit_code: int | None
    """None if it ran out of time."""


def kill_group(pid: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with tolerating(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


class _Output:
    """Keeps the start and the end."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = self._tail = b""
        self._total = 0

    def collect(self, process: "subprocess.Popen[bytes]", stdin: bytes) -> None:
        with tolerating(OSError):
            if process.stdin:
                with process.stdin:
                    process.stdin.write(stdin)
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


async def run_process(
    command: str | Sequence[str],
    *,
    folder: Path,
    environment: Mapping[str, str] | None,
    seconds: float,
    limit: int,
    stdin: bytes = b"",
) -> Finished:
    process = subprocess.Popen(
        command,
        shell=isinstance(command, str),
        cwd=folder,
        env=environment,
        bufsize=0,
        stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    output = _Output(limit)
    collector = threading.Thread(target=output.collect, args=(process, stdin), daemon=True)
    collector.start()
    deadline = time.monotonic() + seconds
    try:
        while (exit_code := process.poll()) is None and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
    finally:
        kill_group(process.pid)
        process.wait()
    await asyncio.to_thread(collector.join, 2)
    return Finished(output.text(), exit_code)
