"""`export` writes conversations as Markdown, HTML or JSONL, and keeps mirrors up to date."""

import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from pathlib import Path

from hermes_tui.api.across import holder_of
from hermes_tui.api.archive import Archive, Family, NoSession
from hermes_tui.api.listing import list_conversations
from hermes_tui.api.results import ListRequest
from hermes_tui.cli.options import SESSION_HELP, add_all_profiles, add_flag, opened_all, prepare
from hermes_tui.cli.output import progress_bar, tell, tell_problems
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError, UserError
from hermes_tui.export.batch import Batch, folder_of_profile
from hermes_tui.export.document import FORMAT_NAMES, ExportItem, ExportOptions, Selection
from hermes_tui.export.manifest import MANIFEST
from hermes_tui.query.language import PROFILE_FILTERS, Query, parse_query
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import sanitise

_NO_END = 10**18


def _message_range(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d{1,18})?[-:](\d{1,18})?", text)):
        raise ArgumentTypeError(_("write it as {form}").format(form="FIRST-LAST"))
    first, last = int(found[1] or 0), int(found[2] or _NO_END)
    if first > last:
        raise ArgumentTypeError(_("the first id is above the last"))
    return first, last


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("sessions", nargs="*", metavar="SESSION", help=_(SESSION_HELP))
    about = _("export all that match as a mirror: a folder that each later run brings up to date")
    command.add_argument("--query", help=about)
    command.add_argument(
        "--format", choices=list(FORMAT_NAMES), default="md", help=_("the file format (default: %(default)s)")
    )
    about = _("the folder to write to, or - for standard output (default: export_folder in the settings, or here)")
    command.add_argument("-o", "--output", metavar="DIR|-", help=about)
    command.add_argument(
        "--range", type=_message_range, metavar="FIRST-LAST", help=_("export only the messages with these ids")
    )
    masking = _("mask keys and passwords (the default, except for JSONL); a mirror remembers your choice")
    command.add_argument("--redact", action=BooleanOptionalAction, help=masking)
    add_flag(command, "--part", _("export only the named session, not its whole conversation"))
    add_flag(command, "--force", _("replace existing files"))
    add_flag(command, "--no-tools", _("leave out tool calls"))
    add_flag(command, "--no-reasoning", _("leave out reasoning"))
    add_flag(command, "--no-subagents", _("leave out sub-agents"))
    add_flag(command, "--system-prompt", _("include the system prompt"))
    add_all_profiles(command)


def _mirrored(archives: Sequence[Archive], folder: Path, query: Query) -> Sequence[Archive]:
    """Keep a mirror to the agents and machines that it has, unless the query names others."""

    def origin(archive: Archive) -> tuple[str, str]:
        return archive.profile.agent, archive.profile.name.partition("@")[2]

    begun = {origin(each) for each in archives if (folder_of_profile(folder, each) / MANIFEST).exists()}
    if not begun or any(not each.negated for each in query.filtered_by(*PROFILE_FILTERS)):
        return archives
    if others := [each.profile.name for each in archives if origin(each) not in begun]:
        message = _("Not in this mirror: {profiles}. One run with agent: or profile: in the query adds them.")
        tell(message.format(profiles=", ".join(others)))
    return [each for each in archives if origin(each) in begun]


def _range_in(archive: Archive, family: Family, wanted: tuple[int, int]) -> tuple[int, int] | None:
    """Give the range with a message's id for an end that was left open. None if it holds no message."""
    chosen = Selection(family, None, wanted).in_range(archive.records.ids(family.conversation.chain))
    return (wanted[0] or min(chosen), max(chosen) if wanted[1] == _NO_END else wanted[1]) if chosen else None


def _items(archives: Sequence[Archive], options: Namespace, folder: Path) -> list[ExportItem]:
    found = [holder_of(archives, name) for name in options.sessions]
    ranges = [options.range and _range_in(archive, family, options.range) for archive, family, _named in found]
    if options.range and not any(ranges):
        raise UserError(_("No message of that conversation lies in the range. “hermes-tui show” gives their ids."))
    items = [
        ExportItem(archive, named if options.part else family.conversation.id, options.part, within or options.range)
        for (archive, family, named), within in zip(found, ranges, strict=True)
    ]
    if options.query is not None:
        query = parse_query(options.query)
        archives = _mirrored(archives, folder, query) if options.all_profiles and options.output != "-" else archives
        for archive in archives:
            prepare(archive, query)
        items += (ExportItem(*key) for key in list_conversations(archives, ListRequest(query, everything=True)).keys)
    return [*dict.fromkeys(items)]


def _report(batch: Batch, folder: Path, *, just_one: bool) -> None:
    for file in batch.files if just_one or not sys.stdout.isatty() else ():
        if file.written:
            print(sanitise(str(file.path)))
    tell_problems(batch.in_the_way)
    if not just_one or batch.left_out or batch.notices or not all(file.written for file in batch.files):
        tell(batch.summary(folder))


def run(options: Namespace, settings: Settings) -> int:
    if not options.sessions and options.query is None:
        raise UsageError(_("Name a session, or give --query."))
    if (options.part or options.range) and options.query is not None:
        raise UsageError(_("--part and --range go with a session, not with --query."))
    chosen = ExportOptions(
        options.format,
        not options.no_tools,
        not options.no_reasoning,
        not options.no_subagents,
        options.system_prompt,
        options.redact,
        options.force,
    )
    with opened_all(options) as archives:
        folder = Path(os.path.expanduser(options.output or settings.export_folder or "."))
        items = _items(archives, options, folder)
        if options.output == "-":
            sys.stdout.writelines((batch := Batch(items, chosen)).text())
            for error in batch.left_out:
                tell(str(error))
        else:
            with progress_bar(_("Exporting")) as progress:
                batch = Batch(items, chosen, progress)
                batch.write(folder, mirror=options.query is not None, by_profile=options.all_profiles)
            _report(batch, folder, just_one=len(items) == 1)
        for note in batch.masking_notes():
            tell(note)
        # A damaged database may not even list a conversation, so its mirror cannot be called up to date.
        is_mirror = options.query is not None and options.output != "-"
        is_damaged = is_mirror and any(each.has_database and each.damage_report() for each in archives)
    # What was deleted no longer matches a query, so nothing that was asked for is missing.
    missing = [error for error in batch.left_out if options.sessions or not isinstance(error, NoSession)]
    return 1 if batch.in_the_way or missing or is_damaged else 0
