"""Which sessions lie in the backups and old files of a Hermes home."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from hermes_tui.errors import CancelCheck
from hermes_tui.readers.hermes.importers.finding import Finder
from hermes_tui.readers.hermes.importers.reading import session_ids_of
from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import suppress_and_log


def _candidates(finder: Finder, folder: Path, root: Path) -> Iterator[Path]:
    yield from finder.in_home(folder)
    # These hold every profile.
    yield from sorted(root.glob("backups/*.zip"))
    yield from sorted(Path.home().glob("hermes-backup-*.zip"))


def survey(
    profile: str, database: Path, root: Path, memory: Path, check_cancelled: CancelCheck
) -> dict[Path, list[str]]:
    """The ids in each file. They are remembered in the file `memory`, because a zip has to be unpacked to tell."""
    known: dict[str, list[str]] = {}
    with suppress_and_log(OSError, ValueError, TypeError, AttributeError):
        known = {key: list(map(str, ids)) for key, ids in json.loads(memory.read_bytes()).items()}
    found: dict[Path, list[str]] = {}
    current: dict[str, list[str]] = {}
    problems: list[str] = []
    with closing(Finder(profile, database, problems.append)) as finder:
        for path in dict.fromkeys(_candidates(finder, database.parent, root)):
            check_cancelled()
            with suppress_and_log(OSError):
                status = path.stat()
                key = f"{status.st_size} {status.st_mtime_ns} {path}"
                problems.clear()
                files = [] if key in known else finder.in_file(path, is_expected=False)
                ids = {each for file in files for each in session_ids_of(file, problems.append)}
                found[path] = known.get(key) or sorted(ids)
                if ids or not problems:  # A full disk or a missing permission may pass.
                    current[key] = found[path]
    if current != known:
        with suppress_and_log(OSError):
            make_private_file(memory).write_text(json.dumps(current))
    return found
