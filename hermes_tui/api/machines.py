"""The profiles that came from other machines, and how far each has been taken in."""

import os
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import all_profiles
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.layout import ProfileRow
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UsageError
from hermes_tui.system.folders import data_folder
from hermes_tui.text.i18n import _

_MACHINE = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")


def machine_name(name: str) -> str:
    if not _MACHINE.fullmatch(name := name.strip().lower()):
        raise UsageError(_("“{name}” is not a machine's name: use a-z, 0-9, ., - and _.").format(name=name))
    return name


def plain_name(name: str) -> str:
    """Make a stranger's name for a profile safe to show and to type."""
    return re.sub(r"[^\w.:@~-]+", "-", name.lower()).strip("-")[:150] or "default"


def machine_profile(name: str, agent: str = "hermes") -> Profile:
    """Find or add the profile `NAME@MACHINE`."""
    with closing(ArchiveFile(data_folder())) as file, file.writing():
        row = next((row for row in file.profiles() if (row.kind, row.name) == ("machine", name)), None)
        if row is None:
            row = file.add_profile(ProfileRow(0, agent, name, "machine", b"", b"", "", announced=True))
            path = file.path_for_homeless(row.number)
            file.update_profile(row.number, path=path, notes_key=f"machine:{row.number}:{row.epoch}")
            row = row._replace(path=path)
        return Profile(name, Path(os.fsdecode(row.path)), "machine", row.agent)


def named_on(machine: str, name: str) -> Profile:
    """Give the profile of another machine that one of Hermes' files is imported into."""
    return machine_profile(f"{plain_name(name).partition('@')[0]}@{machine}")


class Seen(NamedTuple):
    """How far a profile of another archive has been taken in. It is the cursor of its profile here."""

    archive: str = ""
    number: int = 0
    epoch: int = 0
    change: int = 0
    marks: Sequence[Sequence[str]] = ()
    host: str = ""
    command: str = ""

    @classmethod
    def of(cls, archive: Archive) -> "Seen":
        return cls(*archive.records.cursor().get("seen", ()))


def machines() -> dict[Profile, Seen]:
    found = {}
    for profile in (each for each in all_profiles() if each.kind == "machine"):
        with closing(Archive(profile)) as archive:
            found[profile] = Seen.of(archive)
    return found
