"""The facts and problems that `doctor` reports, and those about keeping, which `keep status` prints too."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hermes_tui.api.agents import WARNING_DAYS, agent_title, retention_of
from hermes_tui.api.archive import Archive
from hermes_tui.api.importing import importable_files
from hermes_tui.api.keeping import KeepStatus, damaged_copies
from hermes_tui.api.setup.plan import automation_of
from hermes_tui.config.profiles import Profile
from hermes_tui.system.shells import typed_command
from hermes_tui.text.figures import local_time, megabytes
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line

_MOST_NAMED_IN_A_FOLDER = 5


class Finding(NamedTuple):
    """A fact, or with a remedy a problem."""

    text: str
    remedy: str = ""
    is_detail: bool = False
    """Whether `doctor` prints it only with `--debug`."""

    def print(self) -> None:
        print(f"  {'!' if self.remedy else ' '} {one_line(self.text, 1000)}")
        if self.remedy:
            print(f"    → {one_line(self.remedy, 100_000)}")


def keeping_findings(archive: Archive, status: KeepStatus) -> Iterator[Finding]:
    """Say what the archive holds of this profile, and what could still be lost."""
    automation, agent = automation_of(archive.profile), agent_title(archive.profile)
    yield Finding(_("Keeping is on.") if status.on else _("Keeping is off. “hermes-tui keep” turns it on."))
    yield Finding(f"{_('Last sync')}: {local_time(status.last_run) if status.last_run else _('never')}")
    yield Finding(f"{_('Runs without the app')}: {automation.summary}")
    # Without the agent's files, as on a new machine or for a pulled profile, nothing is known to have been deleted.
    only_here = _("Deleted by {agent}, safe here") if archive.profile.exists else _("Not in {agent} on this machine")
    for label, value in (
        (_("Archive file"), f"{status.path} ({megabytes(status.size)})"),
        (_("Conversations in the archive"), f"{status.conversations:,}"),
        (only_here.format(agent=agent), f"{status.only_kept:,}"),
        (_("In the trash"), f"{status.deleted:,}"),
        (_("Not copied yet"), f"{status.uncopied:,}"),
    ):
        yield Finding(f"{label}: {value}", is_detail=True)
    if (days := retention_of(archive).days) is not None:
        text = _("{agent} prunes ended sessions after {days} days.")
        yield Finding(text.format(agent=agent, days=f"{days:g}"), is_detail=True)
    yield from (Finding(*each) for each in automation.advice if status.on)
    for path in damaged_copies(archive):
        text = _("The archive was damaged and has been repaired. {path} is the damaged file.")
        yield Finding(text.format(path=path), _("Delete it once you are sure that nothing is missing."))
    if n := status.incomplete:
        text = ngettext("{n} damaged conversation lacks messages.", "{n} damaged conversations lack messages.", n)
        yield Finding(text, _("If you have a backup, give it to “hermes-tui keep import”."))
    if status.on and (n := status.uncopied):
        text = ngettext("{n} conversation is not wholly copied yet.", "{n} conversations are not wholly copied yet.", n)
        yield Finding(text, "hermes-tui keep")
    if status.at_risk:
        text = ngettext(
            "A newer Hermes would delete {n} old conversation at its first start.",
            "A newer Hermes would delete {n} old conversations at its first start.",
            status.at_risk,
        )
        yield Finding(text, "hermes-tui keep")
    if status.expiring:
        text = ngettext(
            "{agent} may delete {n} conversation within {days} days.",
            "{agent} may delete {n} conversations within {days} days.",
            status.expiring,
        ).format(agent=agent, days=WARNING_DAYS)
        yield Finding(text, "hermes-tui list is:expiring" if status.on and not status.uncopied else "hermes-tui keep")


def importable_findings(profile: Profile) -> Iterator[Finding]:
    """Name each old file, or folder of many, with sessions that the archive lacks. The last has the import command."""
    files, sessions = importable_files(profile), defaultdict[str, set[str]](set)
    in_folder = Counter(file.path.parent for file in files)
    for path, lacked in files:
        by_folder = in_folder[path.parent] > _MOST_NAMED_IN_A_FOLDER
        by_folder &= path.is_relative_to(profile.folder / "sessions")
        sessions[str(path.parent if by_folder else path)].update(lacked)
    command = typed_command(["hermes-tui", "--profile", profile.name, "keep", "import", *sessions])
    for number, (name, ids) in enumerate(sessions.items(), 1):
        text = ngettext("{path} holds {n} missing session.", "{path} holds {n} missing sessions.", len(ids))
        yield Finding(text.format(path=name), command if number == len(sessions) else "")
