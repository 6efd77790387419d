"""Starting the builder: a second process that copies and indexes a large backlog."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from subprocess import DEVNULL, PIPE, Popen
from typing import TYPE_CHECKING

from hermes_tui.api.storage import Folders
from hermes_tui.api.syncing import Syncer
from hermes_tui.config.profiles import Profile
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.processes import helper_command

if TYPE_CHECKING:
    from hermes_tui.index.text.indexer import Arriving


def builder_command(profile: Profile, folders: Folders, *, only_copying: bool = False) -> list[str]:
    """Give the command that runs `api/builder.py` on a profile."""
    name, database, kind, agent = profile
    job = [name, str(database), kind, agent, str(folders.archive), str(folders.cache), only_copying]
    return [*helper_command("hermes_tui.api.builder"), json.dumps(job)]


def start_builder(syncer: Syncer, *, only_copying: bool = False) -> Popen[str] | None:
    """Start the builder, which prints its progress. None if the work has to be done in this process."""
    if not (syncer.file.no_room or syncer.index_file.no_room):  # No other process can reach a file in memory.
        command = builder_command(syncer.profile, syncer.folders, only_copying=only_copying)
        with suppress_and_log(OSError):
            return Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, text=True)
    return None


@contextmanager
def copying_in_background(syncer: Syncer) -> Iterator["Arriving"]:
    """Have the builder copy the messages that the archive lacks, while this process indexes them on another core."""
    from hermes_tui.index.text.indexer import Arriving  # The app's first frame does without it.

    def rounds(reports: Iterable[str]) -> Iterator[set[str]]:
        change = None
        for _report in chain([""], reports, [""]):
            if change != (change := syncer.state().change):
                uncopied = set(syncer.records.session_ids("pending"))
                syncer.derive()
                yield uncopied

    with ExitStack() as stack:
        rows, reports = syncer.uncopied(), None
        if copier := start_builder(syncer, only_copying=True):
            reports = stack.enter_context(copier).stdout
            stack.callback(copier.kill)
        yield Arriving(rows, rounds(reports or ()))
