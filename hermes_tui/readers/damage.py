"""Remembering that a database was found damaged, so that no later process writes to it."""

import json
from pathlib import Path

from hermes_tui.readers.connections import FileStat
from hermes_tui.system.folders import data_folder, make_private_file, name_for
from hermes_tui.system.log import handled, suppress_and_log


class DamageRecord:
    """Kept with the user's data: clearing the cache does not mend a file."""

    def __init__(self, database: Path, *, lasting: bool = True) -> None:
        self._path = data_folder() / "damaged" / name_for(database)
        self._lasting = lasting
        self._unsaved: FileStat | None = None

    def found_at(self) -> FileStat | None:
        """The files' state when the damage was last seen."""
        try:
            return FileStat(*json.loads(self._path.read_bytes()))
        except OSError:
            return self._unsaved
        except (ValueError, TypeError) as error:
            handled(error)
            return FileStat(0, 0, 0, 0, 0)

    def note(self, stamp: FileStat) -> None:
        try:
            if not self._lasting:
                self._unsaved = stamp
            elif self.found_at() != stamp:
                make_private_file(self._path).write_text(json.dumps(stamp))
        except OSError as error:
            handled(error)
            self._unsaved = stamp

    def clear(self) -> None:
        self._unsaved = None
        with suppress_and_log(OSError):
            self._path.unlink()
