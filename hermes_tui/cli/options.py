"""The arguments that several commands take: declaring them, and opening the profile, session or query they name."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from hermes_tui.api.across import admitted, holder_of, open_all
from hermes_tui.api.agents import first_keeping
from hermes_tui.api.archive import Archive, Family, NoSession
from hermes_tui.api.filters import prepare_for
from hermes_tui.api.storage import active_profile, all_profiles, has_history, named_profile, remove_orphans
from hermes_tui.cli.output import progress_bar, tell
from hermes_tui.cli.parser import command_suggestion
from hermes_tui.config.profiles import (
    NoProfile,
    Profile,
    active_hermes_profile,
    no_history_in,
    profile_of_file,
)
from hermes_tui.errors import UserError
from hermes_tui.query.language import Query, dated_query
from hermes_tui.text.i18n import N_, _, sentences

SESSION_HELP = N_("an id, the start of an id, or a title")


class Subject(NamedTuple):
    """What `stats` or `activity` is asked about: a query, and perhaps one conversation."""

    archives: list[Archive]
    query: Query
    family: Family | None = None

    @property
    def conversation(self) -> str | None:
        return self.family and self.family.conversation.id


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise ArgumentTypeError(_("give a whole number, zero or more"))
    return int(text)


def add_flag(command: _ActionsContainer, flag: str, about: str) -> None:
    command.add_argument(flag, action="store_true", help=about)


def add_json(command: _ActionsContainer) -> None:
    add_flag(command, "--json", _("print JSON"))


def add_all_profiles(command: ArgumentParser) -> None:
    add_flag(command, "--all-profiles", _("cover every profile of every agent and machine"))


def add_query(command: ArgumentParser) -> None:
    command.add_argument("--query", help=_("cover every conversation that matches this query"))


def add_listing_options(command: ArgumentParser, limit: int = 50) -> None:
    about = _("print at most N results (default: %(default)s; 0 for all)")
    command.add_argument("--limit", type=whole_number, default=limit, metavar="N", help=about)
    add_json(command)


def describe_actions(command: ArgumentParser, default: str, actions: dict[str, str]) -> None:
    """Add to a command's help what it does by default, and a line for each of its actions."""
    lines = [f"  {name:22}{about}" for name, about in actions.items()]
    command.description = "\n".join([command.description or "", "", default, "", _("actions:"), *lines])


def add_subject(command: ArgumentParser, only_help: str) -> None:
    about = _("an id, the start of an id or a title; any other words are a query")
    command.add_argument("words", nargs="*", metavar="SESSION|QUERY", help=about)
    add_query(command)
    extent = command.add_mutually_exclusive_group()
    add_flag(extent, "--only", only_help)
    add_flag(extent, "--whole", _("cover the whole of each conversation that matches"))


def subject_of(archives: list[Archive], options: Namespace) -> Subject:
    """Take the words as a session's name if there is such a session, and otherwise as a part of the query."""
    words, query = " ".join(options.words), dated_query(options.query)
    if not options.words:
        return Subject(archives, query)
    try:
        holder, family, _named = holder_of(admitted(archives, query), words)
    except NoSession:
        if not words.strip():  # A script's empty variable must not stand for everything.
            raise
        query = dated_query(words, options.query)
        if not query.filters:
            tell(_("No session has that name, so it is taken as a query."))
        return Subject(archives, query)
    return Subject([holder], query, family)


def names_a_profile(options: Namespace) -> bool:
    return options.profile is not None or options.db is not None or options.demo


def chosen_profile(options: Namespace) -> Profile:
    if options.demo:
        from hermes_tui.demo.home import demo_profile

        return demo_profile()
    if options.db is not None:
        return profile_of_file(options.db)
    try:
        return active_profile() if options.profile is None else named_profile(options.profile)
    except UserError:
        remove_orphans()
        raise


def profile_to_fill(options: Namespace) -> Profile:
    """Give the chosen profile, or where none has history yet, the one that Hermes would open."""
    try:
        return chosen_profile(options)
    except NoProfile:
        return active_hermes_profile()


@contextmanager
def pointing_to_search(name: str = "") -> Iterator[None]:
    """Add advice to the error for an unknown session. With `name`, it may also have been a mistyped command."""
    try:
        yield
    except NoSession as error:
        hint = command_suggestion(name) or _("“hermes-tui search” finds one by its text.")
        raise UserError(sentences(error, hint)) from error


@contextmanager
def opened(options: Namespace, profile: Profile | None = None) -> Iterator[Archive]:
    with closing(Archive(profile or chosen_profile(options), read_only=options.read_only)) as archive:
        if archive.profile.is_foreign and (line := first_keeping(archive)):
            tell(line)
        with pointing_to_search():
            yield archive
        for line in filter(None, (archive.damage_report(), archive.announcement(), archive.backlog_report())):
            tell(line)


@contextmanager
def opened_all(options: Namespace, chosen: Profile | None = None) -> Iterator[list[Archive]]:
    """Open the chosen profile, or with --all-profiles each one. Then one that cannot be opened costs only itself."""
    with ExitStack() as stack:
        if not options.all_profiles:
            yield [stack.enter_context(opened(options, chosen))]
            return
        demo = chosen_profile(options) if options.demo else None
        archives = open_all(
            lambda each: stack.enter_context(opened(options, each)), lambda error: tell(str(error)), demo
        )
        if not archives:
            raise no_history_in(active_hermes_profile())
        yield archives


def mention_other_profiles(options: Namespace) -> None:
    """Say that an answer which may pass for an all-clear covers only one of several profiles."""
    if not (options.all_profiles or names_a_profile(options)) and sum(map(has_history, all_profiles())) > 1:
        tell(_("This covers one profile. Add --all-profiles for the others."))


def prepare(archive: Archive, query: Query) -> None:
    with progress_bar(_("Indexing")) as progress:
        prepare_for(archive, query, progress)
