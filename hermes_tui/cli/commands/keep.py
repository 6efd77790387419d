"""`keep`."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from hermes_tui.api import keeping
from hermes_tui.api.expiry import WARNING_DAYS
from hermes_tui.api.importing import import_history
from hermes_tui.cli.importable import importable_lines
from hermes_tui.cli.opening import chosen_profile, opened, profile_to_fill
from hermes_tui.cli.output import print_json, progress_bar, tell
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError, UserError
from hermes_tui.text.figures import local_time, megabytes
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.text.safe import one_line


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("action", nargs="?", choices=list(_ACTIONS), help=_("without one, turn keeping on and copy"))
    command.add_argument("names", nargs="*", metavar="SESSION|PATH")
    command.add_argument("--json", action="store_true", help=_("print JSON"))
    command.add_argument("--yes", action="store_true", help=_("forget without asking"))
    command.add_argument("--thorough", action="store_true", help=_("compare every message for edits"))


def _tell_it_is_on(profile: Profile) -> None:
    tell(sentences(_("Keeping is on for “{name}”.").format(name=profile.name), _(keeping.OUTLIVES_DELETION)))


def _copy(options: Namespace, settings: Settings) -> None:
    """Silent when all is well and nobody watches, so that cron sends no mail."""
    with opened(options) as archive:
        profile = archive.profile
    if was_off := keeping.turn_on(profile):
        _tell_it_is_on(profile)
    with progress_bar(_("Copying")) as progress:
        report = keeping.copy_new(profile, settings.keep, progress, thorough=options.thorough)
    if was_off or sys.stderr.isatty():
        tell(ngettext("{n} session was copied.", "{n} sessions were copied.", report.sessions))
    if count := report.unreadable:
        raise UserError(
            ngettext("{n} session could not be read whole.", "{n} sessions could not be read whole.", count)
        )


def _status(options: Namespace, settings: Settings) -> None:
    with opened(options) as archive:
        status = keeping.keep_status(archive)
    if options.json:
        print_json(status._asdict() | {"path": str(status.path)})
        return
    print(_("Keeping is on.") if status.on else _("Keeping is off. “hermes-tui keep” turns it on."))
    for label, value in (
        (_("File"), status.path),
        (_("Size"), megabytes(status.size)),
        (_("Last copy"), local_time(status.last_run) if status.last_run else _("never")),
        (_("Conversations in the copy"), f"{status.conversations:,}"),
        (_("No longer wholly in Hermes"), f"{status.only_kept:,}"),
        (_("Not kept, and due for pruning within {days} days").format(days=WARNING_DAYS), f"{status.expiring:,}"),
    ):
        print(f"{label}: {one_line(str(value), 1000)}")
    lines, command = importable_lines(archive.profile)
    for line in [*lines, f"→ {command}"] if lines else ():
        print(one_line(line, 100_000))


def _import(options: Namespace, settings: Settings) -> int:
    profile = profile_to_fill(options)
    with progress_bar(_("Importing")) as progress:
        report = import_history(profile, [Path(os.path.expanduser(name)) for name in options.names], progress)
    for problem in report.problems:
        tell(f"hermes-tui: {problem}")
    if report.turned_on:
        _tell_it_is_on(profile)
    for line in [*report.notices(), report.summary()]:
        tell(line)
    return 0 if report.is_complete else 1


def _off(options: Namespace, settings: Settings) -> None:
    keeping.turn_off(chosen_profile(options))
    tell(_("Keeping is off. What was kept stays."))


def _restore(options: Namespace, settings: Settings) -> None:
    with opened(options) as archive:
        conversation = archive.find(options.names[0])[0].conversation
        restored = keeping.restore(archive, conversation.id)
        message = _("“{title}” is back in Hermes' database.") if restored else _("Hermes has “{title}” already.")
        tell(message.format(title=archive.heading(conversation)))


def _agrees(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        tell(sentences(question, _("Give --yes to go on.")))
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes", "是")


def _forget(options: Namespace, settings: Settings) -> None:
    with opened(options) as archive:
        family = archive.find(options.names[0])[0]
        title, in_hermes = archive.heading(family.conversation), keeping.is_in_hermes(archive, family)
        question = _("Remove “{title}” from the kept copy, the notes and the index? This cannot be undone.")
        if not (options.yes or _agrees(question.format(title=title))):
            raise UserError(_("Nothing was forgotten."))
        keeping.forget(archive, family)
    tell(_("“{title}” is forgotten, and will not be copied again.").format(title=title))
    if in_hermes:
        tell(_("Hermes still has it. Until you delete it there, it is listed and will be indexed again."))


_ACTIONS: dict[str, Callable[[Namespace, Settings], int | None]] = {
    "status": _status,
    "import": _import,
    "restore": _restore,
    "forget": _forget,
    "off": _off,
}


def run(options: Namespace, settings: Settings) -> int | None:
    action = options.action
    if action in ("restore", "forget") and len(options.names) != 1:
        raise UsageError(_("Give one session."))
    if action == "import" and not (options.names and all(options.names)):
        raise UsageError(_("Give a file or a folder."))
    if action in ("status", "off") and options.names:
        raise UsageError(_("“keep {action}” takes no session.").format(action=action))
    if options.json and action != "status":
        raise UsageError(_("--json goes with “keep status”."))
    return _ACTIONS.get(action, _copy)(options, settings)
