"""The process that builds the index and the ledger for the app, so that the app keeps its frame rate."""

import gc
import os
import sys
from pathlib import Path

from hermes_tui.api.archive import Archive
from hermes_tui.api.calls import update_ledger
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled
from hermes_tui.system.streams import prepare_output


def main() -> None:
    """Prints `done total` lines, and stops when nobody reads them."""
    prepare_output()
    if hasattr(os, "nice"):
        os.nice(10)
    gc.set_threshold(50_000, 20, 100)  # The build makes millions of tuples and no cycles.
    try:
        archive = Archive(Profile("", Path(sys.argv[1]), "file"), read_only=True)
        archive.refresh()
        print(0, 0, flush=True)
        archive.cache.update_index(lambda done, total: print(done, total, flush=True))
        update_ledger(archive)
    except (UserError, BrokenPipeError, KeyboardInterrupt) as error:
        handled(error)
        os._exit(1)
    sys.exit(1 if archive.cache.index is None else 0)
