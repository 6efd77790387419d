"""`keep` syncs the archive. Its actions report on it, move history in and out, and handle the trash.

`keep --auto` runs after each of Hermes' turns, so what only an action needs is imported inside that action.
"""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hermes_tui.api import keeping, trash
from hermes_tui.api.agents import first_keeping
from hermes_tui.api.archive import Archive
from hermes_tui.api.keeping import damaged_copies
from hermes_tui.api.storage import all_profiles, has_history, is_in_archive
from hermes_tui.cli.options import (
    add_all_profiles,
    add_flag,
    add_json,
    chosen_profile,
    describe_actions,
    mention_other_profiles,
    names_a_profile,
    opened,
    profile_to_fill,
)
from hermes_tui.cli.output import BOLD, agrees, print_json, progress_bar, styled, tell, tell_problems
from hermes_tui.config.profiles import NoProfile, Profile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError, UserError
from hermes_tui.model.records import Conversation
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import N_, _, ngettext, sentences
from hermes_tui.text.safe import one_line

if TYPE_CHECKING:
    from hermes_tui.api.importing import ImportReport
    from hermes_tui.api.public_json import Json

_NOW_ON = N_("Keeping is on for “{name}”.")


def add_arguments(command: ArgumentParser) -> None:
    actions = {f"{name} {each.takes}": _(each.about) for name, each in _ACTIONS.items() if each.about}
    describe_actions(command, _("With no action, it turns keeping on and copies what is new."), actions)
    command.add_argument("action", nargs="?", choices=list(_ACTIONS), metavar="ACTION", help=_("see above"))
    command.add_argument("names", nargs="*", metavar="NAME", help=_("the sessions, files or host for that action"))
    add_flag(command, "--auto", _("sync without a word unless something is wrong, and turn nothing on"))
    add_flag(command, "--thorough", _("also verify the archive, and check every message for edits"))
    add_all_profiles(command)
    add_json(command.add_argument_group("keep status"))
    group = command.add_argument_group("keep import, keep pull")
    group.add_argument("--as", metavar="MACHINE", help=_("name the profiles PROFILE@MACHINE"))
    group.add_argument("--command", dest="program", metavar="PATH", help=_("where hermes-tui is on that host"))
    add_flag(group, "--salvage", _("import what can be read of a damaged backup"))
    group = command.add_argument_group("keep forget")
    add_flag(group, "--trash", _("forget all that is in the trash"))
    add_flag(group, "--everything", _("forget the whole profile"))
    add_flag(group, "--branches", _("forget the conversation's forks too"))
    add_flag(group, "--mirrors", _("delete its notes in mirrors too"))
    add_flag(group, "--yes", _("do not ask"))


def _refuse_a_profile(options: Namespace) -> None:
    if names_a_profile(options):
        raise UsageError(_("A backup or a pull covers all profiles, so it takes no --profile, --db or --demo."))


def _sync(options: Namespace) -> int:
    """Sync, and with `--auto` record how it ended, for `doctor` and the app to report."""
    if not options.auto or options.demo:
        return tell_problems(_sync_profiles(options))
    from hermes_tui.api.setup.schedule import recording_run

    with recording_run(chosen_profile(options) if names_a_profile(options) else None) as problems:
        problems += _sync_profiles(options)
    return tell_problems(problems)


def _profiles(options: Namespace) -> list[Profile]:
    """Give the chosen profile, or with --all-profiles each one that has history."""
    found = [*filter(has_history, all_profiles())] if options.all_profiles and not options.demo else []
    return found or [chosen_profile(options)]


def _turn_on(profile: Profile) -> None:
    if not has_history(profile):
        Archive(profile)  # It raises an error that says what is missing.
    with closing(keeping.open_to_keep(profile)) as archive:
        if keeping.switch(archive, on=True):
            tell(_(_NOW_ON).format(name=profile.name))
        if line := first_keeping(archive) or archive.announcement():
            tell(line)


def _sync_profiles(options: Namespace) -> list[str]:
    """Sync and return the problems. Success is reported only on a terminal, so that cron sends no mail."""
    damaged_before = damaged_copies()
    try:
        profiles = [each for each in _profiles(options) if each.exists or not options.all_profiles]
    except NoProfile:
        if not (options.auto or keeping.profiles_to_sync()):
            raise
        profiles = []
    for profile in () if options.auto else profiles:
        # With several, one that cannot be opened costs only itself, and the sync reports it.
        with suppress_and_log(UserError) if options.all_profiles else nullcontext():
            _turn_on(profile)
    if not names_a_profile(options):
        profiles += keeping.profiles_to_sync()
    with progress_bar(_("Copying")) as progress:
        reports = [*keeping.sync_kept(dict.fromkeys(profiles), progress, thorough=options.thorough)]
    count, problems = sum(each.sessions for each in reports), [each.problem for each in reports if each.problem]
    if sys.stderr.isatty() and not options.auto and (count or not problems):
        tell(ngettext("{n} session was copied.", "{n} sessions were copied.", count) if count else _("Up to date."))
    if damaged_copies() != damaged_before:
        tell(_("The archive was damaged and has been repaired. “hermes-tui doctor” says whether anything is lost."))
    return problems


def _status(options: Namespace) -> int:
    from hermes_tui.api.setup.plan import automation_of
    from hermes_tui.cli.findings import importable_findings, keeping_findings

    def report(profile: Profile) -> "Json":
        with closing(Archive(profile, read_only=True)) as archive:
            status = keeping.keep_status(archive)
            for line in filter(None, (options.all_profiles and first_keeping(archive), archive.damage_report())):
                tell(line)
            if options.json:
                return status._asdict() | {"path": str(status.path)} | automation_of(profile).json()
            print(styled(f"{_('Profile')}: {one_line(profile.name)}", BOLD))
            for finding in (*keeping_findings(archive, status), *importable_findings(profile)):
                finding.print()
            return {}

    if not options.all_profiles:
        answer = report(chosen_profile(options))
        print_json(answer) if options.json else mention_other_profiles(options)
        return 0
    answers, problems = [], []
    for profile in _profiles(options):
        try:
            answers.append({"profile": profile.name, **report(profile)})
        except UserError as error:
            problems.append(str(error))
    if options.json:
        print_json(answers)
    return tell_problems(problems)


def _off(options: Namespace) -> None:
    profile = profile_to_fill(options)
    with closing(Archive(profile) if profile.kind in ("demo", "file") else keeping.open_to_keep(profile)) as archive:
        keeping.switch(archive, on=False)
    tell(_("Keeping is off. What was kept stays."))


def _tell_outcome(report: "ImportReport") -> int:
    tell_problems(report.problems)
    tell("\n".join([*report.notices(), report.summary()]))
    return 0 if report.is_complete else 1


def _import(options: Namespace) -> int:
    from hermes_tui.api.backups import is_backup
    from hermes_tui.api.importing import ImportReport, import_history, profile_only_in
    from hermes_tui.api.machines import Source, machine_name, merge_backup, named_on

    paths, report = [Path(os.path.expanduser(name)) for name in options.names], ImportReport()
    machine = None if (name := getattr(options, "as")) is None else machine_name(name)
    if backups := [*filter(is_backup, paths)]:
        _refuse_a_profile(options)
    with progress_bar(_("Importing")) as progress:
        for path in backups:
            merge_backup(Source(path, str(path), machine=machine), report, progress, salvage=options.salvage)
        if others := [path for path in paths if path not in backups]:
            if machine:
                profile = named_on(machine, options.profile or "default")
            else:
                profile = profile_only_in(others, options.profile or "") or profile_to_fill(options)
            import_history(profile, others, progress, report)
            if report.turned_on:
                tell(_(_NOW_ON).format(name=profile.name))
    return _tell_outcome(report)


def _backup(options: Namespace) -> int:
    from hermes_tui.api.backups import write_backup

    _refuse_a_profile(options)
    if options.names == ["-"]:
        raise UsageError(_("A backup cannot be written to standard output. Give a file."))
    with progress_bar(_("Copying")) as progress:
        problems = write_backup(path := Path(os.path.expanduser(options.names[0])), progress)
    if sys.stderr.isatty() or problems:
        tell(_("Written and verified: {path} ({size}).").format(path=path, size=megabytes(path.stat().st_size)))
    if unkept := [each.name for each in all_profiles() if each.is_foreign and not is_in_archive(each)]:
        message = _("It lacks {profiles}, which you do not keep yet. “hermes-tui keep --all-profiles” starts that.")
        tell(message.format(profiles=", ".join(unkept)))
    return tell_problems(problems)


def _pull(options: Namespace) -> int:
    from hermes_tui.api import backups

    _refuse_a_profile(options)
    with progress_bar(_("Importing")) as progress:
        report = backups.pull(options.names[0], options.program, getattr(options, "as"), progress, tell)
    return _tell_outcome(report)


def _serve(options: Namespace) -> int:
    from hermes_tui.api import backups

    _refuse_a_profile(options)
    if not sys.stdin or sys.stdin.isatty() or sys.stdout.isatty():
        raise UsageError(_("“keep serve” is only run by “keep pull” on another machine."))
    return tell_problems(backups.serve(sys.stdin.buffer, sys.stdout.buffer))


def _conversations_named(archive: Archive, names: list[str]) -> list[Conversation]:
    archive.refresh()
    return list({(found := archive.find(name, with_trash=True)[0].conversation).id: found for name in names}.values())


def _restore(options: Namespace) -> int:
    status = 0
    with opened(options) as archive:
        for conversation in _conversations_named(archive, options.names):
            restored = trash.restore(archive, conversation.id)
            message = _("“{title}” is back in Hermes' database.") if restored else _("Hermes has “{title}” already.")
            if archive.family(conversation.id).conversation.kept:
                message = _("“{title}” has messages that cannot be put back in their place in Hermes. They stay here.")
                status = 1
            tell(message.format(title=archive.heading(conversation)))
    return status


def _undelete(options: Namespace) -> None:
    with opened(options) as archive:
        conversations = _conversations_named(archive, options.names)
        trash.undelete(archive, [each.id for each in conversations])
        for each in conversations:
            message = _("“{title}” is out of the trash.") if each.deleted else _("“{title}” is not in the trash.")
            tell(message.format(title=archive.heading(each)))


def _confirm_erasing(options: Namespace, what: str) -> None:
    question = _("Erase {what} from all of hermes-tui's files?").format(what=what)
    if not (options.yes or agrees(sentences(question, _("This cannot be undone.")))):
        raise UserError(_("Nothing was forgotten."))


def _also_erase(options: Namespace, flag: str, fact: str, names: Sequence[object]) -> bool:
    """Whether `names` go with the conversation: by their flag, or by a question that `--yes` does not answer."""
    if getattr(options, flag) or not names:
        return bool(names)
    tell("\n  ".join([fact, *(one_line(str(name), 1000) for name in names)]))
    return not options.yes and agrees(_("Remove those too?"))


def _offer_mirrors(options: Namespace, archive: Archive, ids: Sequence[str]) -> None:
    from hermes_tui.export.mirror_cleaning import notes_in_mirrors, remove_from_mirrors

    if _also_erase(options, "mirrors", _("Mirrors have it too (--mirrors):"), notes_in_mirrors(archive, ids)):
        remove_from_mirrors(archive, ids)


def _forget_profile(options: Namespace) -> None:
    with closing(Archive(profile := chosen_profile(options))) as archive:
        _confirm_erasing(options, _("the whole profile “{name}”").format(name=profile.name))
        _offer_mirrors(options, archive, archive.records.session_ids("1"))
        trash.forget_profile(archive)
    tell(_("The profile “{name}” is forgotten.").format(name=profile.name))
    if profile.exists:
        tell(_("Its agent still has its own files. They are shown when you open it, and keeping is off."))


def _forget(options: Namespace) -> None:
    if bool(options.names) + options.trash + options.everything != 1:
        raise UsageError(_("Give sessions, or --trash, or --everything."))
    if options.everything:
        return _forget_profile(options)
    with opened(options) as archive:
        chosen = _conversations_named(archive, options.names)
        ids = trash.trash_ids(archive) if options.trash else [each.id for each in chosen]
        if not ids:
            return tell(_("The trash is empty."))
        counted = ngettext("{n} conversation", "{n} conversations", len(ids))
        _confirm_erasing(options, what := f"“{archive.heading(chosen[0])}”" if len(chosen) == 1 else counted)
        branches = trash.branches_of(archive, ids)
        if _also_erase(options, "branches", _("Its forks have copies of its messages (--branches):"), branches):
            ids += branches
            what = ngettext("{n} conversation", "{n} conversations", len(ids))
        _offer_mirrors(options, archive, ids)
        remarks = trash.forget(archive, ids)
    tell(_("Forgotten: {what}. It will not be copied or imported again.").format(what=what))
    for remark in remarks:
        tell(remark)
    return None


class _Action(NamedTuple):
    run: Callable[[Namespace], int | None]
    takes: str = ""
    """Its names as the help writes them: `...` stands for one or more, and brackets for optional."""
    about: str = ""
    """Its line in the help, if it is for people to run."""

    def accepts(self, names: Sequence[str]) -> bool:
        fewest = 1 if self.takes and not self.takes.startswith("[") else 0
        return all(names) and (len(names) >= fewest if "..." in self.takes else len(names) == fewest)


_ACTIONS = {
    "status": _Action(_status, "", N_("say what the archive holds and what it lacks")),
    "backup": _Action(_backup, "FILE", N_("write all profiles to one file")),
    "import": _Action(_import, "PATH...", N_("merge backups, exports or old databases")),
    "pull": _Action(_pull, "HOST", N_("fetch another machine's history over ssh")),
    "serve": _Action(_serve),
    "undelete": _Action(_undelete, "SESSION...", N_("take conversations out of the trash")),
    "restore": _Action(_restore, "SESSION...", N_("put conversations back into Hermes")),
    "forget": _Action(_forget, "[SESSION...]", N_("erase conversations from the archive for good")),
    "off": _Action(_off, "", N_("stop keeping; nothing is deleted")),
}
_ACTIONS_OF_FLAG = {
    "auto": [""],
    "all_profiles": ["", "status"],
    "json": ["status"],
    "as": ["import", "pull"],
    "program": ["pull"],
    "salvage": ["import"],
} | {flag: ["forget"] for flag in ("trash", "everything", "branches", "mirrors")}


def run(options: Namespace, settings: Settings) -> int | None:
    name = options.action or ""
    action = _ACTIONS.get(name, _Action(_sync))
    if not action.accepts(options.names):
        raise UsageError(_("Write it as “{command}”.").format(command=f"hermes-tui keep {name} {action.takes}".strip()))
    for option, names in _ACTIONS_OF_FLAG.items():
        if getattr(options, option) not in (None, False) and name not in names:
            flag, command = "command" if option == "program" else option.replace("_", "-"), f"keep {names[0]}".strip()
            raise UsageError(_("--{flag} goes with “{command}”.").format(flag=flag, command=command))
    return action.run(options)
