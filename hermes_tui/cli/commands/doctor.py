"""`doctor` checks the set-up. It prints a short summary and each problem with its remedy, or with `--debug` all."""

import shutil
import sqlite3
import tempfile
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from hermes_tui import __version__
from hermes_tui.agent.hermes.locate import gateway_command
from hermes_tui.agent.providers import config_folder, provider_for
from hermes_tui.agent.sending import choose_engine
from hermes_tui.api import doctor
from hermes_tui.api.agents import size_of
from hermes_tui.api.append import large_wal
from hermes_tui.api.archive import Archive
from hermes_tui.api.doctor import space_of, space_report, ways_to_free
from hermes_tui.api.edit import unprotected_pins
from hermes_tui.api.keeping import count_conversations, keep_status, uncopied_conversations
from hermes_tui.api.storage import all_profiles, has_history
from hermes_tui.cli.findings import Finding, importable_findings, keeping_findings
from hermes_tui.cli.options import add_json, chosen_profile, profile_to_fill
from hermes_tui.cli.output import BOLD, DIM, print_json, styled
from hermes_tui.config.profiles import NoProfile
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.settings import Settings, load_settings
from hermes_tui.errors import UserError
from hermes_tui.system.desktop import has_system_clipboard
from hermes_tui.system.folders import settings_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.shells import typed_command
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import _, ngettext

_LARGE_DATABASE_BYTES = 10_000_000
"""Below this, where the bytes are is a detail."""


def add_arguments(command: ArgumentParser) -> None:
    add_json(command)


class _Report:
    """The findings by section, and the parts of the JSON that have a key of their own."""

    def __init__(self) -> None:
        self.sections = defaultdict[str, list[Finding]](list)
        self.provider = dict[str, str | None].fromkeys(("base_url", "protocol", "key_from", "problem"))
        self.space: dict[str, object] | None = None
        self.archive_is_damaged = False
        self.status = 0

    @contextmanager
    def section(self, title: str, remedy: str = "") -> Iterator[list[Finding]]:
        """Yield a section's findings to add to. An error in the block becomes one of them, with `remedy`."""
        try:
            yield self.sections[title]
        except UserError as error:
            self.sections[title].append(Finding(str(error), remedy))

    def print_json(self) -> None:
        findings = [
            {"section": title, "text": finding.text, "remedy": finding.remedy or None}
            for title, found in self.sections.items()
            for finding in found
        ]
        print_json({"version": __version__, "provider": self.provider, "space": self.space, "findings": findings})

    def print(self, *, with_details: bool) -> None:
        """Print the sections, and those with a problem last, where a short terminal still shows them."""
        print(f"hermes-tui {__version__}")
        shown = {
            title: [each for each in found if with_details or not each.is_detail]
            for title, found in self.sections.items()
        }
        with_problems = [title for title, found in shown.items() if any(each.remedy for each in found)]
        for title in sorted(filter(shown.get, shown), key=with_problems.__contains__):
            print(styled(title, BOLD))
            for finding in shown[title]:
                finding.print()
        print(_("The lines marked ! need your attention.") if with_problems else _("Nothing needs your attention."))
        if not with_details:
            print(styled(_("“hermes-tui doctor --debug” shows all that was checked."), DIM))


def _check_machine(report: _Report) -> None:
    with report.section(_("Settings"), _("Correct or remove that line.")) as found:
        settings = load_settings()
        if settings.theme or settings.keys:
            from hermes_tui.ui.base import require_theme
            from hermes_tui.ui.keys import Keymap  # Textual takes 150 ms to import.

            require_theme(settings)
            Keymap(settings.keys)
        found.append(Finding(str(settings_file()), is_detail=True))
    with report.section(_("Profiles")) as found:
        for profile in all_profiles():
            note = "" if has_history(profile) else f" ({_('no history yet')})"
            found.append(Finding(f"{profile.name}: {profile.database}{note}", is_detail=True))
    report.sections["SQLite"] += _sqlite()
    text = _("The system clipboard is used.")
    if not has_system_clipboard():
        text = _("Copying needs OSC 52 in your terminal (tmux: set-clipboard on), or wl-clipboard or xclip.")
    report.sections[_("Clipboard")].append(Finding(text, is_detail=True))


def _sqlite() -> Iterator[Finding]:
    engine, version = doctor.full_text_version(), sqlite3.sqlite_version_info
    yield Finding(f"SQLite {sqlite3.sqlite_version}" + (f", FTS{engine}" if engine else ""), is_detail=True)
    if engine is None:
        yield Finding(_("This SQLite has no full-text search."), _("Use a Python whose SQLite has FTS5."))
    if not (version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)):
        # sqlite.org/wal.html#walresetbug. The fault is in the connection that checkpoints, while any other writes.
        text = _("This version has SQLite's rare WAL-reset bug. hermes-tui avoids the checkpoints that set it off.")
        yield Finding(text, is_detail=True)


def _database(archive: Archive, how_to_repair: str) -> Iterator[Finding]:
    if archive.profile.is_foreign:
        yield Finding(f"{archive.profile.database}: {megabytes(size_of(archive.profile))}")
        return
    if archive.profile.kind == "machine":
        yield Finding(_("This is a read-only copy of another machine's history."))
        return
    if archive.profile.kind == "hermes" and not archive.profile.exists:
        text = _("{path} does not exist. Only what the archive holds is shown.")
        remedy = _("Hermes creates it when it first runs. If its folder has moved, set HERMES_HOME.")
        yield Finding(text.format(path=archive.profile.database), remedy)
        return
    state, uncopied = doctor.database_health(archive), uncopied_conversations(archive)
    count = count_conversations(archive, uncopied)
    yield Finding(f"{archive.profile.database}: " + ngettext("{n} conversation", "{n} conversations", count))
    features = ", ".join(state.features) or _("none")
    yield Finding(_("Schema features: {features}").format(features=features), is_detail=True)
    if exposed := unprotected_pins(archive, uncopied):
        text = ngettext(
            "Hermes may prune {n} pinned conversation, or its sub-agents.",
            "Hermes may prune {n} pinned conversations, or their sub-agents.",
            len(exposed),
        )
        yield Finding(text, typed_command(["hermes-tui", "edit", "--pin", *(each.id for each in exposed)]))
    if wal := large_wal(archive):
        yield Finding(*wal)
    if state.damage:
        yield Finding(state.damage, how_to_repair)
    elif state.unwritable:
        yield Finding(state.unwritable, _("Continue with the Hermes engine, or in a fork."))


def _check_profile(report: _Report, archive: Archive) -> None:
    with report.section(_("Database"), remedy := _("Repair it with Hermes, or restore a backup.")) as found:
        found += _database(archive, remedy)
    with report.section(_("Keeping"), _("Or put back a backup of its folder.")) as found:
        found += keeping_findings(archive, status := keep_status(archive))
        if archive.has_database:
            with report.section(_("Space")) as found:
                report.space = (space := space_of(archive)).json()
                is_small = space.sizes.file < _LARGE_DATABASE_BYTES
                found += (Finding(line.text, is_detail=is_small) for line in space_report(space))
                found += (Finding(*line) for line in ways_to_free(archive, space, status))
    with report.section(_("Index"), _("Run “hermes-tui index --rebuild”.")) as found:
        index = doctor.index_health(archive)
        found += (Finding(text, is_detail=True) for text in (index.summary, str(index.path)))
        if index.folder_problem:
            found.append(Finding(index.folder_problem, _("Make that folder writable.")))
        if problem := doctor.notes_problem(archive):
            found.append(Finding(problem, _("Drafts, pins and tags cannot be saved until then.")))


def _check_engines(report: _Report, archive: Archive | None, options: Namespace, settings: Settings) -> None:
    engine = choose_engine(archive, settings)[0] if archive and archive.profile.kind != "machine" else None
    found = report.sections[_("Provider")]
    try:
        if archive:
            provider = provider_for(archive, settings)
        else:  # A profile with no history yet may have a provider.
            provider = ProfileConfig(config_folder(profile_to_fill(options))).provider(settings.provider)
    except UserError as error:
        report.provider["problem"] = str(error)
        remedy = _("Only sending and asking need one. In the app's writer, F6 sets one up.")
        found.append(Finding(str(error), remedy, is_detail=engine != "builtin"))
    else:
        origin = provider.key.origin or None
        report.provider |= {"base_url": provider.shown_url, "protocol": provider.protocol, "key_from": origin}
        found.append(Finding(f"{provider.name}: {provider.model}, {provider.shown_url} ({provider.protocol})"))
        found.append(Finding(_("Key: {origin}").format(origin=origin or _("none"))))
    is_wanted = shutil.which("hermes") or settings.agent.hermes_python or settings.agent.engine == "hermes"
    # Hermes may write to the home that it is started in, and a check should change nothing.
    with (
        report.section("Hermes", _("The built-in engine can continue without Hermes.") if is_wanted else "") as found,
        tempfile.TemporaryDirectory() as home,
    ):
        if engine:
            text = _("Hermes continues chats.") if engine == "hermes" else _("The built-in engine continues chats.")
            found.append(Finding(text))
        found.append(Finding(typed_command(gateway_command(Path(home), settings.agent.hermes_python)), is_detail=True))


def _open(report: _Report, options: Namespace) -> Archive | None:
    """Open the chosen profile, or report why not. A damaged archive stays closed, since opening would repair it."""
    try:
        profile = chosen_profile(options)
        if not (path := has_history(profile) and doctor.damaged_archive(profile)):
            return Archive(profile, read_only=True)
        report.archive_is_damaged = True
        remedy = _("Run “hermes-tui keep”. It saves what can be read, and takes the rest from the agent.")
        report.sections[_("Keeping")].append(Finding(_("The archive {path} is damaged.").format(path=path), remedy))
    except UserError as error:
        remedy = _("Choose another with --profile or --db, or try --demo.")
        report.sections[_("Database")].append(Finding(str(error), remedy))
        report.status = 0 if isinstance(error, NoProfile) else 1
    return None


def run(options: Namespace, settings: Settings) -> int:
    report = _Report()
    with ExitStack() as stack:
        archive = _open(report, options)
        _check_machine(report)
        if archive:
            _check_profile(report, stack.enter_context(closing(archive)))
        if not report.archive_is_damaged:
            with suppress_and_log(UserError):  # A profile that does not exist has been reported.
                report.sections[_("Old history")] += importable_findings(profile_to_fill(options))
        _check_engines(report, archive, options, settings)
    report.print_json() if options.json else report.print(with_details=options.debug)
    return report.status
