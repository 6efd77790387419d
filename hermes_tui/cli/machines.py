"""The actions of `keep` that carry history in and out: import, backup, pull and serve."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_tui.cli.opening import profile_to_fill
from hermes_tui.cli.output import progress_bar, tell
from hermes_tui.errors import UsageError
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    from hermes_tui.api.importing import ImportReport

# `keep --auto` runs after each of Hermes' turns, so what these actions need is imported inside them.


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--as", dest="machine", metavar="MACHINE", help=_("import or pull as PROFILE@MACHINE"))
    command.add_argument("--command", dest="program", metavar="PATH", help=_("where hermes-tui is on the pulled host"))
    command.add_argument("--salvage", action="store_true", help=_("import what a damaged backup still has"))


def check_usage(options: Namespace) -> None:
    for flag, value, actions in (
        ("as", options.machine, ("import", "pull")),
        ("command", options.program, ("pull",)),
        ("salvage", options.salvage or None, ("import",)),
    ):
        if value is not None and options.action not in actions:
            raise UsageError(_("--{flag} goes with “{command}”.").format(flag=flag, command=f"keep {actions[0]}"))
    if options.action in ("backup", "pull", "serve"):
        _require_no_profile(options)


def _require_no_profile(options: Namespace) -> None:
    if options.profile is not None or options.db is not None or options.demo:
        raise UsageError(_("A backup or a pull covers all profiles, so it takes no --profile, --db or --demo."))


def _complain(problems: list[str]) -> int:
    for problem in problems:
        tell(f"hermes-tui: {problem}")
    return 1 if problems else 0


def _finish(report: "ImportReport") -> int:
    _complain(report.problems)
    for line in [*report.notices(), report.summary()]:
        tell(line)
    return 0 if report.is_complete else 1


def import_files(options: Namespace) -> int:
    from hermes_tui.api.backups import is_backup
    from hermes_tui.api.importing import ImportReport, import_history
    from hermes_tui.api.machines import machine_name, named_on
    from hermes_tui.api.receiving import Source, merge_backup

    paths, report = [Path(os.path.expanduser(name)) for name in options.names], ImportReport()
    machine = None if options.machine is None else machine_name(options.machine)
    if ours := [*filter(is_backup, paths)]:
        _require_no_profile(options)
    with progress_bar(_("Importing")) as progress:
        for path in ours:
            merge_backup(Source(path, str(path), machine=machine), report, progress, salvage=options.salvage)
        if others := [path for path in paths if path not in ours]:
            profile = named_on(machine, options.profile or "default") if machine else profile_to_fill(options)
            import_history(profile, others, progress, report)
            if report.turned_on:
                tell(_("Keeping is on for “{name}”.").format(name=profile.name))
    return _finish(report)


def backup(options: Namespace) -> int:
    from hermes_tui.api.backups import write_backup

    if len(options.names) != 1 or options.names[0] in ("", "-"):
        raise UsageError(_("Give one file."))
    with progress_bar(_("Copying")) as progress:
        problems = write_backup(path := Path(os.path.expanduser(options.names[0])), progress)
    if sys.stderr.isatty() or problems:
        tell(_("Written and verified: {path} ({size}).").format(path=path, size=megabytes(path.stat().st_size)))
    return _complain(problems)


def pull(options: Namespace) -> int:
    from hermes_tui.api import pulling

    if len(options.names) != 1:
        raise UsageError(_("Give one host."))
    with progress_bar(_("Importing")) as progress:
        return _finish(pulling.pull(options.names[0], options.program, options.machine, progress, tell))


def serve(options: Namespace) -> int:
    from hermes_tui.api import pulling

    if options.names or not sys.stdin or sys.stdin.isatty() or sys.stdout.isatty():
        raise UsageError(_("“keep serve” is for “keep pull” on another machine to run."))
    return _complain(pulling.serve(sys.stdin.buffer, sys.stdout.buffer))


ACTIONS = {"import": import_files, "backup": backup, "pull": pull, "serve": serve}
