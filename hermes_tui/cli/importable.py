"""Naming the files that `keep import` could bring sessions back from."""

from collections import Counter

from hermes_tui.api.importing import importable_files
from hermes_tui.config.profiles import Profile
from hermes_tui.system.shells import typed_command
from hermes_tui.text.i18n import ngettext

_MOST_NAMED_IN_A_FOLDER = 5


def importable_lines(profile: Profile) -> tuple[list[str], str]:
    """A line for each file, or for a folder of many; and the command that imports them all."""
    files = importable_files(profile)
    crowded = {
        folder for folder, n in Counter(file.path.parent for file in files).items() if n > _MOST_NAMED_IN_A_FOLDER
    }
    sessions: dict[str, set[str]] = {}
    for path, lacked in files:
        is_transcript = path.parent in crowded and path.is_relative_to(profile.folder / "sessions")
        sessions.setdefault(str(path.parent if is_transcript else path), set()).update(lacked)
    lines = [
        ngettext(
            "{path} holds {n} session that is missing here.",
            "{path} holds {n} sessions that are missing here.",
            len(ids),
        ).format(path=path)
        for path, ids in sessions.items()
    ]
    return lines, typed_command(["hermes-tui", "--profile", profile.name, "keep", "import", *sessions])
