"""The plain list's first page, straight from the database.

Hermes keeps no change log, so after any write the catalogue has to compare every session, and at first to resolve them
all. This resolves only the newest, and gives exactly the same answer.
"""

from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey, ListRequest, ResultRow, Results
from hermes_tui.model.records import Conversation
from hermes_tui.readers.database import Damaged
from hermes_tui.readers.hermes import survey
from hermes_tui.system.log import tolerating

_WORTH_IT_FROM_SESSIONS = 1000
_LONGEST_PAGE = 1000


def _is_left_out(conversation: Conversation) -> bool:
    return conversation.automated or conversation.archived or conversation.hidden


def _set_aside(archive: Archive) -> survey.SetAside:
    """Where both files have a session, Hermes' flags count, and a parent in either does."""
    hermes, kept = archive.union.hermes, archive.union.kept
    roots, children = survey.set_aside(hermes) if hermes else survey.SetAside(set(), set())
    if kept:
        own = survey.set_aside(kept)
        only_kept = (own.roots | own.children) - roots - children
        only_kept -= hermes.sessions.present(only_kept) if hermes else set()
        everyone, with_a_parent = roots | children | only_kept, kept.sessions.with_a_parent()
        children |= everyone & with_a_parent
        roots = everyone - children
    return survey.SetAside(roots, children)


def _newest(archive: Archive, limit: int, roots_left_out: set[str], *, everything: bool) -> list[Conversation] | None:
    """The second try is for a profile whose newest sessions are nearly all cron runs or sub-agents."""
    for count in (3 * limit, 16 * limit + len(roots_left_out)):
        parts = [survey.newest_sessions(store, count) for store in archive.union.stores()]
        # A root that is left out takes its continuations with it, and its other children come up by themselves.
        found = archive.resolved({key for part in parts for key in part.ids} - roots_left_out)
        listed = [each for each in found if everything or not _is_left_out(each)][:limit]
        until = max(part.others_until for part in parts)
        if until < 0 or (len(listed) == limit and (listed[-1].last_active or 0) > until):
            return listed
    return None


def _is_worth_it(archive: Archive, request: ListRequest) -> bool:
    is_plain = request.query.is_empty and request.order == "activity" and not (request.source or request.fold_jobs)
    if not is_plain or archive.cache.is_current():
        return False
    stores = archive.union.stores()
    return all(map(survey.can_survey, stores)) and max(map(survey.session_count, stores)) >= _WORTH_IT_FROM_SESSIONS


def first_page(archive: Archive, request: ListRequest) -> Results | None:
    """With its rows loaded, and of the counts only `left_out`. None where the catalogue is needed, or as quick."""
    with tolerating(Damaged):
        if not request.limit or request.limit > _LONGEST_PAGE or not _is_worth_it(archive, request):
            return None
        roots, children = survey.SetAside(set(), set()) if request.everything else _set_aside(archive)
        if (listed := _newest(archive, request.limit, roots, everything=request.everything)) is None:
            return None
        results, tags = Results(request), archive.tags()
        if not request.everything:
            in_doubt = archive.resolved(children | (archive.marks().archived - roots))
            results.left_out = len(roots | {each.id for each in in_doubt if _is_left_out(each)})
        for each in listed:
            results.keys.append(key := ConversationKey(archive, each.id))
            results.rows[key] = ResultRow(archive, each, archive.heading(each), tags.get(each.id, ()))
        return None if archive.union.damaged else results
    return None
