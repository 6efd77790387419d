"""From the shared options to an open archive."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from hermes_tui.api.across import open_all
from hermes_tui.api.archive import Archive, NoSession
from hermes_tui.api.filters import prepare_for
from hermes_tui.api.other_agents import first_keeping
from hermes_tui.api.storage import active_profile, named_profile, remove_orphans
from hermes_tui.cli.output import progress_bar, tell
from hermes_tui.cli.parser import COMMANDS
from hermes_tui.config.profiles import (
    NoProfile,
    Profile,
    active_hermes_profile,
    no_history_in,
    profile_of_file,
)
from hermes_tui.errors import UserError
from hermes_tui.query.language import Query
from hermes_tui.text.i18n import _, sentences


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
    """Where no profile has history yet, the one that Hermes would open."""
    try:
        return chosen_profile(options)
    except NoProfile:
        return active_hermes_profile()


@contextmanager
def pointing_to_search(name: str = "") -> Iterator[None]:
    """With `name`, the session that was asked for may also have been a mistyped command."""
    try:
        yield
    except NoSession as error:
        from difflib import get_close_matches

        meant = get_close_matches(name, COMMANDS, n=1)
        hint = _("Did you mean “{name}”?") if meant else _("“hermes-tui search” finds one by its text.")
        raise UserError(sentences(error, hint.format(name=f"hermes-tui {''.join(meant)}"))) from error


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
    """The chosen profile, or with --all-profiles each one. Then one that cannot be opened costs only itself."""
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


def prepare(archive: Archive, query: Query) -> None:
    with progress_bar(_("Indexing")) as progress:
        prepare_for(archive, query, progress)
