"""The agents that we read. A new one is a package beside this file, and a line in `AGENTS`."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from hermes_tui.config.profiles import Profile
from hermes_tui.model.incoming import ColumnsOf, Reader

# A write becomes visible some time after its bytes are written, and some file systems keep times to 2 s.
SETTLING_SECONDS = 2.0


class Agent(NamedTuple):
    title: str
    watched: Callable[[Profile], Iterable[Path | str]]
    """The files that change when its history does."""
    reader: Callable[[Profile], Reader]
    columns_of: ColumnsOf
    """Describes one of its records in the common columns."""


def _hermes_files(profile: Profile) -> list[Path | str]:
    return [profile.database, f"{os.path.realpath(profile.database)}-wal", profile.folder / "logs" / "agent.log"]


def _hermes_reader(profile: Profile) -> Reader:
    from hermes_tui.readers.hermes.reader import HermesReader  # Not needed while nothing changes.

    return HermesReader(profile)


AGENTS = {"hermes": Agent("Hermes", _hermes_files, _hermes_reader, lambda record: record)}


def stamp_of(profile: Profile) -> tuple[str, bool]:
    """Sum up what `stat` says of a profile's files, and tell whether an equal stamp later proves them unchanged."""
    found, latest = [], 0.0
    for path in AGENTS[profile.agent].watched(profile):
        try:
            status = os.stat(path)
        except OSError:
            continue
        if status.st_size:  # An empty WAL comes and goes with its readers.
            found.append((status.st_ino, status.st_size, status.st_mtime_ns))
            latest = max(latest, status.st_mtime)
    return f"{hash(tuple(found)):x}", abs(time.time() - latest) > SETTLING_SECONDS
