"""Asking several profiles one question."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from hermes_tui.api.agents import profiles_beside
from hermes_tui.api.archive import Archive, Family, NoSession
from hermes_tui.api.filters import repeated_in
from hermes_tui.api.storage import has_history
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError
from hermes_tui.index.catalogue import EXACT_IDS
from hermes_tui.query.language import Filter, Query
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, valid_unicode

if TYPE_CHECKING:
    from hermes_tui.api.masking import Masking


def open_all(
    open_one: Callable[[Profile], Archive], on_error: Callable[[UserError], object], beside: Profile | None = None
) -> list[Archive]:
    """Open every profile that has history, or `beside` the demo its own. One that fails costs only itself."""
    archives = []
    for profile in filter(has_history, profiles_beside(beside)):
        try:
            archives.append(open_one(profile))
        except UserError as error:
            on_error(error)
    return archives


def admitted(archives: Sequence[Archive], query: Query) -> list[Archive]:
    """Select the profiles that the query's `profile:` and `agent:` let through."""
    return [each for each in archives if query.admits(each.profile.name, each.profile.agent)]


def only(query: Query, ids: Iterable[str]) -> Query:
    return query._replace(filters=(*query.filters, Filter(EXACT_IDS, "", False, tuple(ids))))


def leaving_out(query: Query, ids: Collection[str]) -> Query:
    return query._replace(filters=(*query.filters, Filter(EXACT_IDS, "", True, tuple(ids)))) if ids else query


def without_repeats(archives: Sequence[Archive], query: Query) -> dict[Archive, Query]:
    """Give each profile the query without the conversations that another of them answers for."""
    return {archive: leaving_out(query, ids) for archive, ids in repeated_in(archives, query).items()}


def maskings_for(archives: Sequence[Archive], *, on: bool = True) -> "dict[Archive, Masking]":
    """Give each profile a masking that also knows the others' secrets."""
    from hermes_tui.api.masking import Masking  # A plain list does without it.

    maskings = {archive: Masking(archive, on=on, secrets=()) for archive in archives}
    for archive, masking in maskings.items():
        masking.masker = maskings[archives[0]].masker
        masking.go_on_with(archive)
    return maskings


def holder_of(archives: Sequence[Archive], name: str, *, with_trash: bool = False) -> tuple[Archive, Family, str]:
    """Find a session by its id or title in the one profile of these that has it."""
    found, missing = [], NoSession(_("There is no session “{name}” in any profile.").format(name=one_line(name)))
    for archive in archives if len(archives) > 1 else ():
        archive.refresh()
    with_that_id = [archive for archive in archives if archive.records.sessions([valid_unicode(name)])]
    for archive in with_that_id or archives:
        try:
            found.append((archive, *archive.find(name, with_trash=with_trash)))
        except NoSession as error:
            missing = error if len(archives) == 1 else missing
    found = [each for each in found if not each[1].in_trash] or found
    if len(found) > 1:
        repeated = repeated_in([archive for archive, _family, _session in found])
        found = [each for each in found if each[1].root_id not in repeated[each[0]]]
    if len(found) > 1:
        message = _("“{name}” is in several profiles: {profiles}. Choose one with --profile.")
        raise UserError(message.format(name=one_line(name), profiles=", ".join(f[0].profile.name for f in found)))
    if not found:
        raise missing
    return found[0]
