"""The process that works off a large backlog: for the app, which keeps its frame rate, or beside an indexer."""

import gc
import json
import os
import sys
from pathlib import Path

from hermes_tui.api.archive import Archive
from hermes_tui.api.calls import update_usage
from hermes_tui.api.storage import Folders
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled
from hermes_tui.system.streams import prepare_output


def _report(done: int, total: int) -> None:
    print(done, total, flush=True)


def main() -> None:
    """Print `done total` lines, and stop when nobody reads them. The first says that everything can be listed."""
    prepare_output()
    gc.set_threshold(50_000, 20, 100)  # The build makes millions of tuples and no cycles.
    name, database, kind, agent, archive_folder, index_folder, only_copying = json.loads(sys.argv[1])
    if hasattr(os, "nice") and not only_copying:
        os.nice(10)
    try:
        folders = Folders(Path(archive_folder), Path(index_folder))
        archive = Archive(Profile(name, Path(database), kind, agent), read_only=True, folders=folders)
        if only_copying:
            archive.syncer.sync(lambda sync: sync.copy(None, _report))
            return
        archive.syncer.refresh(backlog=0)
        _report(0, 0)
        archive.update_index(_report)
        update_usage(archive)
    except (UserError, BrokenPipeError, KeyboardInterrupt) as error:
        handled(error)
        os._exit(1)
    sys.exit(1 if archive.syncer.behind else 0)


if __name__ == "__main__":
    main()
