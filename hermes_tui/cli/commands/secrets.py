"""`secrets` lists the keys and passwords in the history, dismisses a false alarm, or scrubs a secret."""

import getpass
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from hermes_tui.api.archive import Archive
from hermes_tui.api.scrubbing import SHORTEST_VALUE, Scrub, everything_held, finish_if_killed
from hermes_tui.api.secrets import Secret, dismiss, secret_with_id, secrets_in
from hermes_tui.cli.options import (
    add_all_profiles,
    add_flag,
    add_json,
    describe_actions,
    mention_other_profiles,
    opened,
    opened_all,
)
from hermes_tui.cli.output import Layout, agrees, print_json, print_table, progress_bar, tell, tell_problems
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError, UserError
from hermes_tui.export.mirror_cleaning import scrub_mirrors
from hermes_tui.query.language import Query, parse_query
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line

_CONVERSATIONS_SHOWN = 3


def add_arguments(command: ArgumentParser) -> None:
    actions = {
        "scrub ID": _("remove that secret from all of hermes-tui's files"),
        "scrub -": _("do the same for any text, read from standard input"),
        "dismiss ID...": _("hide false alarms from the list"),
    }
    describe_actions(command, _("With no action, it lists them."), actions)
    command.add_argument("words", nargs="*", metavar="QUERY", help=_("look only in the conversations that match"))
    add_flag(command, "--all", _("also list the dismissed ones"))
    add_flag(command, "--undo", _("with “dismiss”, list them again"))
    add_flag(command, "--yes", _("scrub without asking"))
    add_json(command)
    add_all_profiles(command)


def _scanned(archives: Sequence[Archive], query: Query | None = None) -> list[Secret]:
    with progress_bar(_("Looking for secrets")) as progress:
        return secrets_in(archives, query, progress)


def _row(secret: Secret) -> list[str]:
    where = secret.conversations[::-1]
    states = [_("in use: {name}").format(name=secret.in_use)] if secret.in_use else []
    states += [_("still in agent")] * secret.in_agent + [_("dismissed")] * secret.dismissed
    return [
        *(secret.id, secret.kind, secret.masked),
        *(local_time(each) if each else "" for each in (secret.first_seen, secret.last_seen)),
        one_line(" ".join(where[:_CONVERSATIONS_SHOWN]), 200)
        + f" +{len(where) - _CONVERSATIONS_SHOWN}" * (len(where) > _CONVERSATIONS_SHOWN),
        one_line(", ".join(states)),
    ]


def _list(options: Namespace) -> None:
    query = parse_query(" ".join(options.words))
    with opened_all(options) as archives:
        tell_problems(finish_if_killed(archives[0]))
        secrets = [each for each in _scanned(archives, query) if options.all or not each.dismissed]
    if options.json:
        return print_json([each.as_json() for each in secrets])
    header = ["ID", _("Kind"), _("Value"), _("First seen"), _("Last seen"), _("Conversations"), _("State")]
    print_table(header, [*map(_row, secrets)], Layout(flexible=6, dropped_first=(3, 4)))
    if not secrets:
        tell(_("No secrets were found."))
    elif sys.stdout.isatty():
        tell(_("“hermes-tui secrets scrub ID” removes one, and “hermes-tui secrets dismiss ID” hides a false alarm."))
    return mention_other_profiles(options)


def _find(archives: Sequence[Archive], name: str) -> Secret:
    """Find the secret with that id, looking first in the chosen profile, which is the one most likely listed."""
    with suppress_and_log(UserError):
        return secret_with_id(_scanned(archives[:1]), name)
    lasting = [each for each in archives if each is archives[0] or each.syncer.folders.lasts]
    return secret_with_id(_scanned(lasting), name)


def _dismiss(options: Namespace, names: Sequence[str]) -> None:
    with opened(options) as archive, everything_held(archive) as archives:
        dismiss(secrets := [_find(archives, name) for name in names], undo=options.undo)
    if options.undo:
        tell(ngettext("{n} secret is listed again.", "{n} secrets are listed again.", len(secrets)))
    else:
        tell(ngettext("{n} false alarm is dismissed.", "{n} false alarms are dismissed.", len(secrets)))


def _value_from_stdin() -> str:
    if sys.stdin and sys.stdin.isatty():
        value = getpass.getpass(_("The text to scrub (it is not shown): ")).strip()
    else:
        try:
            value = sys.stdin.read().strip() if sys.stdin else ""
        except UnicodeDecodeError as error:
            raise UsageError(_("The text to scrub is not UTF-8.")) from error
    if len(value) < SHORTEST_VALUE:
        raise UsageError(_("The text to scrub needs {n} characters or more.").format(n=SHORTEST_VALUE))
    return value


def _scrub(options: Namespace, name: str) -> int:
    value = _value_from_stdin() if name == "-" else ""
    with opened(options) as archive, everything_held(archive) as archives:
        archive.require_writable()
        try:
            secret = None if value else _find(archives, name)
        except UserError:
            finish_if_killed(archive)
            raise
        scrub = Scrub(archives, secret.value if secret else value, scrub_mirrors, secret)
        with progress_bar(_("Copying")) as progress:
            tally = scrub.count(progress)
        if any(tally) and not options.yes and not agrees(scrub.question(tally), stdin_is_read=bool(value)):
            raise UserError(_("Nothing was scrubbed."))
        scrub.run()
        lines = scrub.advice()
    done = ngettext("It was removed from {n} place.", "It was removed from {n} places.", sum(tally))
    for line in (lines[0], done if any(tally) else _("It is in none of hermes-tui's files."), *lines[1:]):
        tell(line)
    if options.json:
        print_json({"places": sum(tally), **tally._asdict(), "problems": scrub.problems})
    return tell_problems(scrub.problems)


def run(options: Namespace, settings: Settings) -> int | None:
    action, *names = options.words or [""]
    if options.undo and action != "dismiss":
        raise UsageError(_("--{flag} goes with “{command}”.").format(flag="undo", command="secrets dismiss"))
    if action == "scrub":
        if len(names) != 1:
            raise UsageError(_("Give the id of one secret, or - to read a text from standard input."))
        return _scrub(options, names[0])
    if action == "dismiss" and not names:
        raise UsageError(_("Give the id of a secret. “hermes-tui secrets” lists them."))
    _dismiss(options, names) if action == "dismiss" else _list(options)
    return 0
