"""`doctor`: what was found, and a remedy for each problem."""

import sqlite3
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from hermes_tui import __version__
from hermes_tui.agent.endpoints import config_folder, provider_for
from hermes_tui.agent.engines import choose_engine
from hermes_tui.agent.hermes.locate import gateway_command
from hermes_tui.api.archive import Archive
from hermes_tui.api.edit import unprotected_pins
from hermes_tui.api.expiry import WARNING_DAYS, retention_of
from hermes_tui.api.health import (
    damaged_archive,
    damaged_copies,
    database_health,
    full_text_version,
    index_health,
    large_wal,
    notes_problem,
)
from hermes_tui.api.keeping import KeepStatus, count_conversations, keep_status, uncopied_conversations
from hermes_tui.api.other_agents import agent_title, size_of
from hermes_tui.api.setup.plan import automation_of
from hermes_tui.api.space import Space, account, space_of, ways_to_free
from hermes_tui.api.storage import all_profiles, has_history
from hermes_tui.cli.importable import importable_lines
from hermes_tui.cli.opening import chosen_profile, profile_to_fill
from hermes_tui.cli.output import BOLD, print_json, styled
from hermes_tui.config.profiles import NoProfile
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.settings import Settings, load_settings
from hermes_tui.errors import UserError
from hermes_tui.system.clipboard import has_system_clipboard, is_remote
from hermes_tui.system.folders import settings_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.shells import typed_command
from hermes_tui.text.figures import local_time, megabytes
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.text.safe import one_line


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help=_("print JSON"))


class _Finding(NamedTuple):
    text: str
    remedy: str = ""


class _Section(NamedTuple):
    title: str
    findings: list[_Finding]


class _ArchiveDamaged(UserError):
    pass


def _settings() -> Iterator[_Finding]:
    settings = load_settings()
    if settings.theme or settings.keys:
        from hermes_tui.ui.actions import Keymap  # Textual takes 150 ms to import.
        from hermes_tui.ui.base import require_theme

        require_theme(settings)
        Keymap(settings.keys)
    yield _Finding(str(settings_file()))


def _profiles() -> Iterator[_Finding]:
    profiles = all_profiles()
    yield from (
        _Finding(f"{each.name}: {each.database}" + ("" if has_history(each) else f" ({_('no history yet')})"))
        for each in profiles
    )
    if not profiles:
        yield _Finding(_("No profile was found. Try --demo."))


def _sqlite() -> Iterator[_Finding]:
    engine, version = full_text_version(), sqlite3.sqlite_version_info
    yield _Finding(f"SQLite {sqlite3.sqlite_version}" + (f", FTS{engine}" if engine else ""))
    if engine is None:
        yield _Finding(
            _("this SQLite has no full-text search"), _("Use a Python whose SQLite has FTS5 to make search fast.")
        )
    if not (version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)):
        # sqlite.org/wal.html#walresetbug. The fault is in the connection that checkpoints, while any other writes.
        text = _(
            "This version has SQLite's rare WAL-reset bug, unless your system patched it; 3.51.3 has the fix. It needs "
            "a checkpoint, and hermes-tui never checkpoints Hermes' files. Hermes does, with its own SQLite."
        )
        yield _Finding(text)


def _database(archive: Archive) -> Iterator[_Finding]:
    if archive.profile.is_foreign:
        yield _Finding(f"{archive.profile.database}: {megabytes(size_of(archive.profile))}")
        return
    health, uncopied = database_health(archive), uncopied_conversations(archive)
    count = count_conversations(archive, uncopied)
    yield _Finding(f"{archive.profile.database}: " + ngettext("{n} conversation", "{n} conversations", count))
    yield _Finding(_("Schema features: {features}").format(features=", ".join(health.features) or _("none")))
    if exposed := unprotected_pins(archive, uncopied):
        text = ngettext(
            "Hermes may prune {n} pinned conversation, or its sub-agents.",
            "Hermes may prune {n} pinned conversations, or their sub-agents.",
            len(exposed),
        )
        yield _Finding(text, typed_command(["hermes-tui", "edit", "--pin", *(each.id for each in exposed)]))
    if wal := large_wal(archive):
        yield _Finding(*wal)
    if health.damage:
        yield _Finding(health.damage, _("Repair it with Hermes, or restore a backup."))
    elif health.unwritable:
        yield _Finding(health.unwritable, _("Continue with the Hermes engine, or in a fork."))


def _keeping(archive: Archive, status_of: Callable[[], KeepStatus]) -> Iterator[_Finding]:
    status, days = status_of(), retention_of(archive).days
    agent = agent_title(archive.profile)
    if days is not None:
        yield _Finding(_("{agent} prunes ended sessions after {days} days.").format(agent=agent, days=f"{days:g}"))
    yield _Finding(_("Keeping is on.") if status.on else _("Keeping is off."))
    only_kept = ngettext("{n} conversation is only here", "{n} conversations are only here", status.only_kept)
    yield _Finding(f"{status.path}: {only_kept}")
    automation = automation_of(archive.profile)
    yield _Finding(f"{_('Last sync')}: {local_time(status.last_run) if status.last_run else _('never')}")
    yield _Finding(f"{_('Runs without the app')}: {automation.summary}")
    yield from (_Finding(*each) for each in automation.advice if status.on)
    if status.incomplete:
        text = ngettext(
            "{n} conversation is damaged, and lacks messages.",
            "{n} conversations are damaged, and lack messages.",
            status.incomplete,
        )
        yield _Finding(text, _("If you have a backup, give it to “hermes-tui keep import”."))
    for path in damaged_copies(archive):
        yield _Finding(
            _("The archive was damaged and has been repaired. {path} is the damaged file.").format(path=path),
            _("Delete it once you miss nothing."),
        )
    if status.uncopied and status.on:
        text = ngettext(
            "{n} conversation is not wholly copied yet.",
            "{n} conversations are not wholly copied yet.",
            status.uncopied,
        )
        yield _Finding(text, "hermes-tui keep")
    if status.at_risk:
        text = ngettext(
            "A newer Hermes would delete {n} old conversation at its first start.",
            "A newer Hermes would delete {n} old conversations at its first start.",
            status.at_risk,
        )
        yield _Finding(text, "hermes-tui keep")
    if status.expiring:
        text = ngettext(
            "{agent} may delete {n} conversation within {days} days.",
            "{agent} may delete {n} conversations within {days} days.",
            status.expiring,
        ).format(agent=agent, days=WARNING_DAYS)
        yield _Finding(text, "hermes-tui list is:expiring" if status.on and not status.uncopied else "hermes-tui keep")


def _space(archive: Archive, status_of: Callable[[], KeepStatus], measured: list[Space]) -> Iterator[_Finding]:
    measured.append(space := space_of(archive))
    yield from (_Finding(*each) for each in (*account(space), *ways_to_free(archive, space, status_of())))


def _importable(options: Namespace) -> Iterator[_Section]:
    with suppress_and_log(UserError):  # A profile that does not exist has been reported.
        lines, command = importable_lines(profile_to_fill(options))
        if lines:
            yield _section(_("Old history"), [*map(_Finding, lines[:-1]), _Finding(lines[-1], command)])


def _index(archive: Archive) -> Iterator[_Finding]:
    health = index_health(archive)
    if health.folder_problem:
        yield _Finding(health.folder_problem, _("Make that folder writable."))
    else:
        yield _Finding(health.summary, _("Run “hermes-tui index”, or just search.") if health.unindexed else "")
    yield _Finding(str(health.path))
    if problem := notes_problem(archive):
        yield _Finding(problem, _("Drafts, pins and tags cannot be kept until then."))


def _provider(archive: Archive, settings: Settings) -> Iterator[_Finding]:
    provider = provider_for(archive, settings)
    yield _Finding(f"{provider.name}: {provider.model}, {provider.shown_url} ({provider.protocol})")
    yield _Finding(_("Key: {origin}").format(origin=provider.key.origin or _("none")))


def _provider_json(options: Namespace, settings: Settings, archive: Archive | UserError) -> dict[str, str | None]:
    try:
        if isinstance(archive, Archive):
            found = provider_for(archive, settings)
        else:  # A profile with no history yet may have a provider.
            found = ProfileConfig(config_folder(profile_to_fill(options))).provider(settings.provider)
    except UserError as error:
        return {"base_url": None, "protocol": None, "key_from": None, "problem": str(error)}
    key_from = found.key.origin or None
    return {"base_url": found.shown_url, "protocol": found.protocol, "key_from": key_from, "problem": None}


def _hermes(archive: Archive | None, settings: Settings) -> Iterator[_Finding]:
    if archive:
        engine, why = choose_engine(archive, settings)
        yield _Finding(_("Engine: {engine} ({why})").format(engine=engine, why=why))
    # Hermes may write to the home that it is started in, and a check should change nothing.
    with tempfile.TemporaryDirectory() as home:
        yield _Finding(typed_command(gateway_command(Path(home), settings.agent.hermes_python)))


def _clipboard() -> Iterator[_Finding]:
    if has_system_clipboard():
        yield _Finding(_("The system clipboard (pyperclip)"))
    else:
        remedy = _("Allow OSC 52 in your terminal; in tmux, set set-clipboard on.")
        yield _Finding("OSC 52", remedy if is_remote() else sentences(remedy, _("Or install wl-clipboard or xclip.")))


def _section(title: str, findings: Iterable[_Finding], remedy: str = "") -> _Section:
    """`remedy` goes with an error that ends the findings."""
    found: list[_Finding] = []
    try:
        found.extend(findings)
    except UserError as error:
        found.append(_Finding(str(error), remedy))
    return _Section(title, found)


def _sections(
    options: Namespace, settings: Settings, archive: Archive | UserError, measured: list[Space]
) -> Iterator[_Section]:
    yield _section(_("Settings"), _settings(), _("Correct or remove that line."))
    yield _section(_("Profiles"), _profiles())
    yield _section("SQLite", _sqlite())
    yield _section(_("Clipboard"), _clipboard())
    without_hermes = _("The built-in engine can continue without Hermes.")
    if isinstance(archive, _ArchiveDamaged):
        remedy = _("Run “hermes-tui keep”. It saves what can be read, and takes the rest from the agent.")
        yield _section(_("Keeping"), [_Finding(str(archive), remedy)])
        return
    if isinstance(archive, UserError):
        remedy = _("Choose another with --profile or --db, or try --demo.")
        yield _section(_("Database"), [_Finding(str(archive), remedy)])
        yield from _importable(options)
        yield _section("Hermes", _hermes(None, settings), without_hermes)
        return
    yield _section(_("Database"), _database(archive), _("Repair it with Hermes, or restore a backup."))
    status_of = cache(partial(keep_status, archive))
    if archive.has_database:
        yield _section(_("Space"), _space(archive, status_of, measured))
    yield _section(_("Keeping"), _keeping(archive, status_of), _("Or put back a backup of its folder."))
    yield from _importable(options)
    yield _section(_("Index"), _index(archive), _("Run “hermes-tui index --rebuild”."))
    remedy = _("Browsing works without one; the writer can set one up.")
    yield _section(_("Provider"), _provider(archive, settings), remedy)
    yield _section("Hermes", _hermes(archive, settings), without_hermes)


def _report(options: Namespace, settings: Settings, archive: Archive | UserError) -> None:
    measured: list[Space] = []
    sections = _sections(options, settings, archive, measured)
    if options.json:
        findings = [
            {"section": title, "text": finding.text, "remedy": finding.remedy or None}
            for title, found in sections
            for finding in found
        ]
        provider = _provider_json(options, settings, archive)
        space = measured[0].json() if measured else None
        print_json({"version": __version__, "provider": provider, "space": space, "findings": findings})
        return
    print(f"hermes-tui {__version__}")
    for title, found in sections:
        print(styled(title, BOLD))
        for finding in found:
            print(f"  {'!' if finding.remedy else ' '} {one_line(finding.text, 1000)}")
            if finding.remedy:
                print(f"    → {one_line(finding.remedy, 100_000)}")


def run(options: Namespace, settings: Settings) -> int:
    try:
        profile = chosen_profile(options)
        if path := has_history(profile) and damaged_archive(profile):
            raise _ArchiveDamaged(_("The archive {path} is damaged.").format(path=path))
        archive = Archive(profile, read_only=True)
    except UserError as error:
        _report(options, settings, error)
        return 0 if isinstance(error, NoProfile | _ArchiveDamaged) else 1
    with closing(archive):
        _report(options, settings, archive)
    return 0
