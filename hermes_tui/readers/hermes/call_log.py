"""Reading the model calls in Hermes' log, only as far as they are new, and those that the kept copy holds."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hermes_tui.model import cells
from hermes_tui.model.call_log import MARKER, LoggedCall, is_clock, logged_call
from hermes_tui.readers.hermes.store import Store
from hermes_tui.system.log import suppress_and_log

KEPT_CALLS = "kept_calls"
KEPT_CALL_COLUMNS = ("session_id", "logged_at", "number", "model", "prompt", "output", "cache_read", "cache_write")
_LOG_NAME = re.compile(r"agent\.log(?:\.(\d+))?")
_SIGN_BYTES = 256
_LONGEST_LINE = 4096


class LogMark(NamedTuple):
    """How far a file was read. It is known by its text, since rotation changes its name and may change its inode."""

    offset: int
    sign: int
    """A checksum of its first bytes, and of the last that were read."""


class LogReading(NamedTuple):
    before: LogMark | None
    """None for a file that is new to us, also one that was cut or written anew."""
    now: LogMark
    calls: list[LoggedCall]


def _log_files(database: Path) -> list[Path]:
    """List the logs, newest first: a file that is rotated meanwhile is then read twice rather than missed."""
    folder = database.parent / "logs"
    with suppress_and_log(OSError):
        found = filter(None, map(_LOG_NAME.fullmatch, os.listdir(folder)))
        paths = [folder / name[0] for name in sorted(found, key=lambda name: int(name[1] or 0))]
        return [path for path in paths if path.is_file()]
    return []


def _mark_at(file: BinaryIO, offset: int) -> LogMark:
    size, sign = min(offset, _SIGN_BYTES), 0
    for start in (0, offset - size):
        file.seek(start)
        sign = zlib.crc32(file.read(size), sign)
    return LogMark(offset, sign)


def _read_on(file: BinaryIO, before: LogMark | None) -> LogReading:
    """Read a log from its mark. A last line without its end is still being written, and is left for next time."""
    offset = position = file.seek(before.offset if before else 0)
    calls = []
    while line := file.readline(_LONGEST_LINE):
        if position == offset and MARKER in line and (call := logged_call(line.decode(errors="replace"))):
            calls.append(call)
        position += len(line)
        if line.endswith(b"\n"):
            offset = position
    return LogReading(before, _mark_at(file, offset), calls)


def read_logs(database: Path, marks: Iterable[LogMark]) -> Iterator[LogReading]:
    """Read what each log file has gained. A mark that does not come back belongs to a file that has gone."""
    unmatched = sorted(marks, reverse=True)
    seen: set[LogMark] = set()
    for path in _log_files(database):
        with suppress_and_log(OSError), path.open("rb") as file:
            before = next((mark for mark in unmatched if _mark_at(file, mark.offset) == mark), None)
            reading = _read_on(file, before)
            if reading.now.offset and reading.now not in seen:
                seen.add(reading.now)
                unmatched = [mark for mark in unmatched if mark != before]
                yield reading


def kept_calls(kept: Store | None, session_ids: Sequence[str]) -> Iterator[LoggedCall]:
    """Read the calls in a kept copy of 0.2.0. The file may be an import's, so nothing in it is trusted."""
    if kept is None or KEPT_CALLS not in kept.schema.objects:
        return
    for start in range(0, len(session_ids), 500):
        condition, values = cells.among("session_id", session_ids[start : start + 500])
        rows = kept.database.salvage(", ".join(KEPT_CALL_COLUMNS), KEPT_CALLS, condition, values)
        for session, clock, number, model, *counters, written in rows:
            prompt, output, read = map(cells.count, counters)
            write = cells.count(written) or None
            if is_clock(clock) and read + (write or 0) <= prompt:
                name = cells.text(model) or ""
                yield LoggedCall(cells.key(session), clock, cells.count(number), name, prompt, output, read, write)
