"""Runs blocking work and child processes from asyncio, so that a cancel leaves nothing behind."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.processes import helper_command

T = TypeVar("T")
_ENDING_SECONDS = 6
"""Twice what the supervisor takes at most."""


async def to_completion(work: Callable[[], T], on_cancel: Callable[[], None] = lambda: None) -> T:
    """Run in a thread. A cancel takes effect only afterwards, so that we always know whether a write happened."""
    future = asyncio.ensure_future(asyncio.to_thread(work))
    cancelled = False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
            on_cancel()
    if cancelled and not future.exception():
        raise asyncio.CancelledError
    return future.result()


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _CREATE_SUSPENDED = 0x4
    _SET_QUOTA_AND_TERMINATE = 0x0101
    _EXTENDED_LIMIT_INFORMATION = 9
    _KILL_ON_JOB_CLOSE = 0x2000
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("working_set", ctypes.c_size_t * 2),
            ("processes", wintypes.DWORD),
            ("affinity", ctypes.c_size_t),
            ("classes", wintypes.DWORD * 2),
            ("io_counters", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        )

    def _checked(result: int) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    # With a hidden console of its own, it neither hears our Ctrl+C nor draws on our screen. It waits until it is in
    # its job, or a quick one could start children outside.
    APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW | _CREATE_SUSPENDED}

    class ProcessGroup:
        """A job object. Unlike `taskkill /T`, it holds orphans too, and never a stranger that has got an old pid."""

        def __init__(self, pid: int, *, ends_with_us: bool = True) -> None:
            import psutil

            self._job: wintypes.HANDLE | None = None
            try:
                self._job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
                limits = _Limits(flags=_KILL_ON_JOB_CLOSE if ends_with_us else 0)
                described = (_EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits))
                _checked(_kernel.SetInformationJobObject(self._job, *described))
                process = wintypes.HANDLE(_checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid)))
                try:
                    _checked(_kernel.AssignProcessToJobObject(self._job, process))
                finally:
                    _kernel.CloseHandle(process)
                psutil.Process(pid).resume()
            except (OSError, psutil.Error) as error:
                with suppress_and_log(OSError):
                    os.kill(pid, signal.SIGTERM)
                self.kill()
                raise OSError(str(error)) from error

        def kill(self) -> None:
            job, self._job = self._job, None
            if job:
                _kernel.TerminateJobObject(job, 1)
                _kernel.CloseHandle(job)

else:
    APART: dict[str, Any] = {"start_new_session": True}

    class ProcessGroup:
        """Make one for each process that was started with `**APART`, at once. Only Windows knows `ends_with_us`."""

        def __init__(self, pid: int, *, ends_with_us: bool = True) -> None:
            self._pid = pid

        def kill(self) -> None:
            with suppress_and_log(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)


class Finished(NamedTuple):
    output: str
    exit_code: int | None
    """None if it ran out of time."""


class _Output:
    """Collects the start and the end of what a process prints."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = self._tail = b""
        self._total = 0

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = self._half - len(self._head)
        self._head, self._tail = self._head + chunk[:room], (self._tail + chunk[room:])[-self._half :]

    def text(self) -> str:
        omitted = self._total - len(self._head) - len(self._tail)
        gap = f"\n[… {omitted} bytes left out …]\n".encode() if omitted else b""
        return (self._head + gap + self._tail).decode(errors="replace")


async def run_process(
    command: Sequence[str],
    *,
    folder: Path,
    environment: Mapping[str, str] | None,
    seconds: float,
    limit: int,
    stdin: bytes = b"",
    ends_with_input: bool = False,
) -> Finished:
    """Run a program for at most `seconds`, and keep `limit` bytes of its output. It must read its input first.

    Its process group is killed afterwards. One that `ends_with_input` is first given time to end by itself.
    """
    pipe, output = subprocess.PIPE, _Output(limit)
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, **APART
    )
    group, deadline = ProcessGroup(process.pid), time.monotonic() + seconds
    writer, reader = cast(BufferedWriter, process.stdin), cast(BufferedReader, process.stdout)

    def communicate() -> None:
        with suppress_and_log(OSError, ValueError):
            writer.write(stdin)
            writer.flush() if ends_with_input else writer.close()
        with reader:
            while chunk := reader.read1(65536):
                output.add(chunk)

    def stop() -> None:
        if ends_with_input:
            with suppress_and_log(OSError, subprocess.TimeoutExpired):
                writer.close()
                process.wait(_ENDING_SECONDS)
        group.kill()
        process.wait()
        communicating.join(2)

    (communicating := threading.Thread(target=communicate, daemon=True)).start()
    try:
        while (exit_code := process.poll()) is None and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
    finally:
        await to_completion(stop)
    return Finished(output.text(), exit_code)


async def run_command(
    command: Sequence[str], *, folder: Path, environment: Mapping[str, str], seconds: float, limit: int
) -> Finished:
    """Run any command, and end all that it started, even what has left its group, its session and its parent."""
    run = partial(run_process, folder=folder, environment=environment, seconds=seconds, limit=limit)
    if sys.platform == "win32":  # There, nothing can leave the group.
        return await run(command)
    # The environment goes along as data, because Python adds a locale to its own.
    job = json.dumps({"command": command, "environment": dict(environment)}).encode() + b"\n"
    return await run(helper_command("hermes_tui.system.supervisor"), stdin=job, ends_with_input=True)
