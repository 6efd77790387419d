"""`keep`: syncing the archive, its switch, importing, the trash, restoring and forgetting."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from contextlib import closing

from hermes_tui.api import keeping, trash
from hermes_tui.api.archive import Archive
from hermes_tui.api.expiry import WARNING_DAYS
from hermes_tui.api.health import damaged_copies
from hermes_tui.api.other_agents import first_keeping
from hermes_tui.api.storage import has_history
from hermes_tui.cli import machines
from hermes_tui.cli.opening import chosen_profile, opened, profile_to_fill
from hermes_tui.cli.output import agrees, print_json, progress_bar, tell
from hermes_tui.config.profiles import NoProfile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError, UserError
from hermes_tui.model.records import Conversation
from hermes_tui.text.figures import local_time, megabytes
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.text.safe import one_line


def add_arguments(command: ArgumentParser) -> None:
    about = _(
        "without one, turn keeping on and sync. status: what is kept. backup: write it all to a file. import: merge "
        "files in. pull: fetch another machine's history. undelete: take out of the trash. restore: put back into "
        "Hermes. forget: erase from the archive. off: stop keeping"
    )
    command.add_argument("action", nargs="?", choices=list(_ACTIONS), metavar="ACTION", help=about)
    command.add_argument("names", nargs="*", metavar="SESSION|PATH|HOST")
    command.add_argument("--auto", action="store_true", help=_("sync in silence, and turn nothing on"))
    command.add_argument("--thorough", action="store_true", help=_("compare every message for edits"))
    command.add_argument("--trash", action="store_true", help=_("forget all that is in the trash"))
    command.add_argument("--everything", action="store_true", help=_("forget the whole profile"))
    command.add_argument("--branches", action="store_true", help=_("forget the conversation's branches too"))
    command.add_argument("--mirrors", action="store_true", help=_("delete its notes in mirrors too"))
    command.add_argument("--yes", action="store_true", help=_("forget without asking"))
    command.add_argument("--json", action="store_true", help=_("print JSON"))
    machines.add_arguments(command)


def _tell_it_is_on(name: str) -> None:
    tell(_("Keeping is on for “{name}”.").format(name=name))


def _sync(options: Namespace) -> int:
    """Silent when all is well and nobody watches, so that cron sends no mail."""
    if options.auto and not options.demo:
        from hermes_tui.api.setup.launch import recording_run

        is_for_all = options.profile is None and options.db is None
        with recording_run(None if is_for_all else chosen_profile(options)) as problems:
            problems += _sync_profiles(options)
    else:
        problems = _sync_profiles(options)
    for problem in problems:
        tell(f"hermes-tui: {problem}")
    return 1 if problems else 0


def _sync_profiles(options: Namespace) -> list[str]:
    set_aside = damaged_copies()
    is_named = options.profile is not None or options.db is not None or options.demo
    try:
        chosen = [chosen_profile(options)]
    except NoProfile:
        if not options.auto:
            raise
        chosen = []
    for profile in [] if options.auto else chosen:
        if not has_history(profile):
            Archive(profile)  # It says what is missing.
        with closing(keeping.open_to_keep(profile)) as archive:
            if keeping.switch(archive, on=True):
                _tell_it_is_on(profile.name)
            if line := first_keeping(archive) or archive.announcement():
                tell(line)
    profiles = chosen if is_named else list(dict.fromkeys([*chosen, *keeping.profiles_to_sync()]))
    with progress_bar(_("Copying")) as progress:
        reports = [*keeping.sync_kept(profiles, progress, thorough=options.thorough)]
    if sys.stderr.isatty() and not options.auto:
        count = sum(report.sessions for report in reports)
        tell(ngettext("{n} session was copied.", "{n} sessions were copied.", count) if count else _("Up to date."))
    if damaged_copies() != set_aside:
        tell(_("The archive was damaged and has been repaired. “hermes-tui doctor” says whether anything is lost."))
    return [report.problem for report in reports if report.problem]


def _status(options: Namespace) -> None:
    from hermes_tui.api.setup.plan import automation_of
    from hermes_tui.cli.importable import importable_lines

    with closing(Archive(chosen_profile(options), read_only=True)) as archive:
        status, problem = keeping.keep_status(archive), archive.damage_report()
    if problem:
        tell(problem)
    automation = automation_of(archive.profile)
    if options.json:
        print_json(status._asdict() | {"path": str(status.path)} | automation.json())
        return
    print(_("Keeping is on.") if status.on else _("Keeping is off. “hermes-tui keep” turns it on."))
    for label, value in (
        (_("File"), status.path),
        (_("Size"), megabytes(status.size)),
        (_("Last sync"), local_time(status.last_run) if status.last_run else _("never")),
        (_("Runs without the app"), automation.summary),
        (_("Conversations in the archive"), f"{status.conversations:,}"),
        (_("Gone from the agent, safe here"), f"{status.only_kept:,}"),
        (_("In the trash"), f"{status.deleted:,}"),
        (_("Not copied yet"), f"{status.uncopied:,}"),
        (_("Not kept, and may be deleted within {days} days").format(days=WARNING_DAYS), f"{status.expiring:,}"),
    ):
        print(f"{label}: {one_line(str(value), 1000)}")
    for text, remedy in automation.advice if status.on else ():
        print(f"{one_line(text, 1000)}\n→ {remedy}")
    lines, command = importable_lines(archive.profile)
    for line in [*lines, f"→ {command}"] if lines else ():
        print(one_line(line, 100_000))


def _off(options: Namespace) -> None:
    profile = profile_to_fill(options)
    with closing(Archive(profile) if profile.kind in ("demo", "file") else keeping.open_to_keep(profile)) as archive:
        keeping.switch(archive, on=False)
    tell(_("Keeping is off. What was kept stays."))


def _named(archive: Archive, names: list[str]) -> list[Conversation]:
    archive.refresh()
    return list({(found := archive.find(name, with_trash=True)[0].conversation).id: found for name in names}.values())


def _restore(options: Namespace) -> int:
    status = 0
    with opened(options) as archive:
        for conversation in _named(archive, options.names):
            restored, title = trash.restore(archive, conversation.id), archive.heading(conversation)
            if archive.family(conversation.id).conversation.kept:
                message = _("“{title}” has messages that cannot be put back in their place in Hermes. They stay here.")
                status = 1
            else:
                message = (
                    _("“{title}” is back in Hermes' database.") if restored else _("Hermes has “{title}” already.")
                )
            tell(message.format(title=title))
    return status


def _undelete(options: Namespace) -> None:
    with opened(options) as archive:
        conversations = _named(archive, options.names)
        trash.undelete(archive, [each.id for each in conversations])
        for each in conversations:
            message = _("“{title}” is out of the trash.") if each.deleted else _("“{title}” is not in the trash.")
            tell(message.format(title=archive.heading(each)))


def _confirm(options: Namespace, question: str) -> None:
    if not (options.yes or agrees(sentences(question, _("This cannot be undone.")))):
        raise UserError(_("Nothing was forgotten."))


def _goes_too(options: Namespace, flag: str, fact: str, names: Sequence[object]) -> bool:
    """Offer to remove something else with a conversation. `--yes` alone does not agree to that."""
    if getattr(options, flag) or not names:
        return bool(names)
    tell("\n  ".join([fact, *(one_line(str(name), 1000) for name in names)]))
    return not options.yes and agrees(_("Remove those too?"))


def _forget_profile(options: Namespace) -> None:
    with closing(Archive(profile := chosen_profile(options))) as archive:
        _confirm(
            options,
            _("Remove all of the profile “{name}” from the archive, the notes and the index?").format(
                name=profile.name
            ),
        )
        trash.forget_profile(archive)
    tell(_("The profile “{name}” is forgotten.").format(name=profile.name))
    if profile.exists:
        tell(_("Its agent still has its own files. They are shown when you open it, and keeping is off."))


def _forget(options: Namespace) -> None:
    from hermes_tui.export.mirrors import notes_in_mirrors, remove_from_mirrors

    if options.everything:
        return _forget_profile(options)
    with opened(options) as archive:
        chosen = _named(archive, options.names)
        ids = trash.trash_ids(archive) if options.trash else [each.id for each in chosen]
        if not ids:
            return tell(_("The trash is empty."))
        what = (
            f"“{archive.heading(chosen[0])}”"
            if len(chosen) == 1
            else ngettext("{n} conversation", "{n} conversations", len(ids))
        )
        _confirm(options, _("Remove {what} from the archive, the notes and the index?").format(what=what))
        branches = trash.branches_of(archive, ids)
        if _goes_too(options, "branches", _("Its branches have copies of its messages (--branches):"), branches):
            ids += branches
            what = ngettext("{n} conversation", "{n} conversations", len(ids))
        if _goes_too(options, "mirrors", _("Mirrors have it too (--mirrors):"), notes_in_mirrors(archive, ids)):
            remove_from_mirrors(archive, ids)
        in_agent = any(trash.is_in_agent(archive, key) for key in ids)
        trash.forget(archive, ids)
    tell(_("Forgotten: {what}. It will not be copied or imported again.").format(what=what))
    if in_agent:
        tell(_("The agent still has it. Delete it there too; whatever is said in it from now on is shown."))
    return None


_ACTIONS: dict[str, Callable[[Namespace], int | None]] = {
    "status": _status,
    **machines.ACTIONS,
    "restore": _restore,
    "undelete": _undelete,
    "forget": _forget,
    "off": _off,
}


def run(options: Namespace, settings: Settings) -> int | None:
    action, names = options.action, options.names
    if action == "forget" and bool(names) + options.trash + options.everything != 1:
        raise UsageError(_("Give sessions, or --trash, or --everything."))
    if action in ("restore", "undelete") and not names:
        raise UsageError(_("Give a session."))
    if action == "import" and not (names and all(names)):
        raise UsageError(_("Give a file or a folder."))
    if action in ("status", "off") and names:
        raise UsageError(_("“keep {action}” takes no session.").format(action=action))
    for flag, wanted in (
        ("json", "status"),
        ("trash", "forget"),
        ("everything", "forget"),
        ("branches", "forget"),
        ("mirrors", "forget"),
        ("auto", None),
    ):
        if getattr(options, flag) and action != wanted:
            raise UsageError(
                _("--{flag} goes with “{command}”.").format(flag=flag, command=f"keep {wanted or ''}".strip())
            )
    machines.check_usage(options)
    return _ACTIONS.get(action, _sync)(options)
