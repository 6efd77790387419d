"""The agents that we read, and whether their files have changed. docs/other-agents.md says how to add one."""

import os
import time
import zlib
from collections.abc import Callable, Iterable
from importlib import import_module
from itertools import chain
from typing import NamedTuple

from hermes_tui.config.profiles import Profile
from hermes_tui.model.columns import Columns
from hermes_tui.model.incoming import ColumnsOf, Reader, Record
from hermes_tui.readers import files
from hermes_tui.system.folders import settings_file

_MANY_FILES, _BUSIEST_FILES = 500, 50
_LISTED_EVERY_SECONDS = 2.0


class Agent(NamedTuple):
    title: str
    watched: Callable[[Profile], Iterable[files.Found]]
    """The files that change when its history does."""
    reader: Callable[[Profile], Reader]
    columns_of: ColumnsOf
    """Describes one of its records in the common columns."""
    resume: tuple[str, ...] = ()
    """The command that resumes a session, before its key or id."""
    home_variable: str = ""
    resumes_by_key: bool = False
    """Whether the command takes the chat's key, and so cannot reach a session that was reset."""


def _hermes_files(profile: Profile) -> Iterable[files.Found]:
    wal = f"{os.path.realpath(profile.database)}-wal"
    return files.named_files(profile.database, wal, profile.folder / "logs" / "agent.log")


def _hermes_reader(profile: Profile) -> Reader:
    from hermes_tui.readers.hermes.reader import HermesReader  # Not needed while nothing changes.

    return HermesReader(profile)


def _appending(
    title: str, package: str, listed: Callable[..., Iterable[files.Found]], resume: str, home_variable: str
) -> Agent:
    """Describe an agent that appends JSON lines. Its package is imported when it is first needed."""
    loaded: list[ColumnsOf] = []

    def reader(profile: Profile) -> Reader:
        from hermes_tui.readers.jsonl.reader import LinesReader

        return LinesReader(profile, import_module(f"{__package__}.{package}.history").History(profile.folder))

    def columns_of(record: Record) -> Columns:
        if not loaded:
            loaded.append(import_module(f"{__package__}.{package}.messages").columns_of)
        return loaded[0](record)

    def watched(profile: Profile) -> Iterable[files.Found]:
        return chain(listed(profile.folder), files.named_files(settings_file()))  # The user's prices are in there.

    return Agent(title, watched, reader, columns_of, (*resume.split(),), home_variable)


AGENTS = {
    "hermes": Agent("Hermes", _hermes_files, _hermes_reader, lambda record: record),
    "claude-code": _appending(
        "Claude Code", "claude_code", files.claude_code_files, "claude --resume", "CLAUDE_CONFIG_DIR"
    ),
    "codex": _appending("Codex", "codex", files.codex_files, "codex resume", "CODEX_HOME"),
    "openclaw": _appending(
        "OpenClaw", "openclaw", files.openclaw_files, "openclaw tui --session", "OPENCLAW_STATE_DIR"
    )._replace(resumes_by_key=True),
}


class _Listing(NamedTuple):
    at: float
    stamp: tuple[str, bool]
    busiest: list[str]
    their_stamp: tuple[str, bool]


_listings: dict[Profile, _Listing] = {}


def _summed_up(found: Iterable[files.Found]) -> tuple[str, bool]:
    # An empty WAL comes and goes with its readers.
    marks = sorted(
        (each.st_mtime_ns, each.st_ino, each.st_size, zlib.crc32(os.fsencode(path)))
        for path, each in found
        if each.st_size
    )
    return f"{hash(tuple(marks)):x}", abs(time.time() - (marks[-1][0] / 1e9 if marks else 0)) > files.SETTLING_SECONDS


def stamp_of(profile: Profile) -> tuple[str, bool]:
    """Sum up what `stat` says of a profile's files, and tell whether an equal stamp later proves them unchanged.

    The app asks four times a second. Of thousands of files, only the latest and their folders are looked at so often.
    """
    last = _listings.get(profile)
    is_recent = last and time.monotonic() - last.at < _LISTED_EVERY_SECONDS
    if last and is_recent and _summed_up(files.named_files(*last.busiest)) == last.their_stamp:
        return last.stamp
    found = [*AGENTS[profile.agent].watched(profile)]
    stamp = _summed_up(found)
    if len(found) > _MANY_FILES:
        latest = sorted(found, key=lambda each: each[1].st_mtime)[-_BUSIEST_FILES:]
        latest += files.named_files(*{os.path.dirname(path) for path, _status in latest})
        _listings[profile] = _Listing(time.monotonic(), stamp, [path for path, _status in latest], _summed_up(latest))
    return stamp
