"""Sessions that lie in several profiles, because they were moved or copied, or one agent ran another."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from math import inf
from operator import le
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.model.columns import session_of
from hermes_tui.model.records import Row, Session
from hermes_tui.model.transcript import same_message
from hermes_tui.sync.sessions import branched_by_import, less_spending, recorded_spending

_MOVED_AWAY = "adopted_by_profile"


class CopiedSession(NamedTuple):
    """What of a session another profile already counts."""

    holder: str
    until: float
    """The time of the last message that they share, if both went on."""
    tasks: frozenset[str]
    """Those that the holder has too, with "" for the agent's own calls. Hermes moves a chat without its side tasks."""
    rest: Session | None = None
    """The session with only what it spent after `until`, if a sync has recorded what came before."""


def _after_parting(archive: Archive, session: Session, holder: Archive, shared: int) -> Session | None:
    """Take off a session's usage what its first messages cost, as either profile has recorded it."""
    replies = sum(each.role == "assistant" for each in archive.records.headers(session.id)[:shared])
    own, held = (each.records.versions(each.records.session_row(session.id)) for each in (archive, holder))
    if not (spent := recorded_spending(own, replies) or recorded_spending(held, replies)):
        return None
    rest = session_of(session.id, less_spending(own.ours, spent), session.activity)
    return session._replace(usage=rest.usage, model_usage=rest.model_usage)


def _copy_of(archive: Archive, session: Session, holder: Archive, held: Session) -> CopiedSession | None:
    """Tell how much of a session the holder has too. None if it is another chat under the same id."""
    if session.id == held.id and session.started_at != held.started_at:
        return None
    own, others = archive.records.ids([session.id]), holder.records.ids([held.id])

    def row(at: int) -> Row | None:
        return archive.records.rows([own[at]]).get(own[at])

    def differs(at: int) -> bool:
        one, other = row(at), holder.records.rows([others[at]]).get(others[at])
        return not (one and other and one.timestamp == other.timestamp and same_message(one, other))

    shared = min(len(own), len(others))
    if shared and differs(0):
        return None
    if shared and differs(shared - 1):
        shared = bisect_left(range(shared), True, key=differs)
    tasks = frozenset(["", *(each.task for each in held.side_tasks)])
    if shared == len(own):
        is_contained = all(map(le, session.usage.counts, held.usage.counts))
        return CopiedSession(holder.profile.name, inf, tasks) if is_contained else None
    last = row(shared - 1) if 0 < shared < len(others) else None
    if not (last and last.timestamp):
        return None
    rest = _after_parting(archive, session, holder, shared) if session.id == held.id else None
    return CopiedSession(holder.profile.name, last.timestamp, tasks, rest)


def copied_conversations(archives: Sequence[Archive]) -> dict[Archive, list[str]]:
    """Find, for each profile, those of its conversations of which another has every message."""
    by_number, first = {archive.catalogue.profile: archive for archive in archives}, archives[0]
    numbers = ", ".join(map(str, by_number))
    # The fuller one is shown, and of two alike the one in the profile that came first.
    sql = f"""SELECT c.profile, c.id, o.profile,
        (c.size, c.last_active, c.tokens, c.titles) IS (o.size, o.last_active, o.tokens, o.titles)
        FROM conversations c CROSS JOIN conversations o ON o.profile IN ({numbers}) AND o.id = c.id
        WHERE c.profile IN ({numbers}) AND o.started_at IS c.started_at AND o.deleted = c.deleted
        AND (o.size, o.tokens, -o.archived, -o.profile) > (c.size, c.tokens, -c.archived, -c.profile)"""
    found: dict[Archive, list[str]] = {archive: [] for archive in archives}
    for number, key, other, is_alike in first.run(lambda: first.catalogue.file.query(sql)):
        archive, holder = by_number[number], by_number[other]
        if (is_alike and _opening(archive, key) == _opening(holder, key)) or _is_held(archive, key, holder):
            found[archive].append(key)
    for _shown, repeated in _twins(archives):
        found[repeated.archive].append(repeated.id)
    return found


class _Twin(NamedTuple):
    archive: Archive
    id: str
    tokens: float


def _twins(archives: Sequence[Archive]) -> list[tuple[_Twin, _Twin]]:
    """Pair each chat that is shown with its repeat in another agent's store. A copy that went on is no repeat."""
    by_number, first = {archive.catalogue.profile: archive for archive in archives}, archives[0]
    numbers = ", ".join(map(str, by_number))
    select = f"""SELECT relation, other, c.profile, c.id, c.tokens, o.profile, o.id, o.tokens
        FROM twins t CROSS JOIN conversations c ON (c.profile, c.id) = (t.profile, t.conversation)
        CROSS JOIN conversations o ON o.profile IN ({numbers}) AND o.profile <> c.profile AND {{}}
        WHERE t.profile IN ({numbers}) AND NOT (c.deleted OR o.deleted)"""
    # A thread that does not name its chat began during it, and has its words.
    during = "relation = 'run_by' AND o.last_active >= c.started_at AND o.started_at <= c.started_at"
    sql = f"{select.format('o.id = other')} UNION ALL {select.format(during)}"
    pairs = {}
    for relation, other, *both in first.run(lambda: first.catalogue.file.query(sql)):
        own, named = (_Twin(by_number[number], key, tokens) for number, key, tokens in (both[:3], both[3:]))
        if relation == "runs":
            pairs[named] = own
        elif (relation == "copies" and not own.tokens) or (relation == "run_by" and _is_run_by(own, named, other)):
            pairs.setdefault(own, named)
    return [(shown, repeated) for repeated, shown in pairs.items()]


def _is_run_by(thread: _Twin, chat: _Twin, agent: str) -> bool:
    if chat.archive.profile.agent != agent:
        return False
    opening = next((content for _time, content in _opening(thread.archive, thread.id)), None) or ""
    parts = [part for each in chat.archive.conversations([chat.id]) for part in each.chain]
    chat.archive.syncer.copy(parts)
    prompts = (row.content for part in parts for row in chat.archive.records.rows_by(part, "user"))
    return any(text and opening.endswith(text.strip()) for text in prompts)


def _opening(archive: Archive, session_id: str) -> list[tuple[float | None, str | None]]:
    archive.syncer.copy([session_id])
    return [(row.timestamp, row.content) for row in islice(archive.records.rows_by(session_id, "user"), 1)]


def _is_held(archive: Archive, conversation_id: str, holder: Archive) -> bool:
    chain = [part for each in archive.conversations([conversation_id]) for part in each.chain]
    for each in (archive, holder):
        each.syncer.copy(chain)
    own, held = archive.records.sessions(chain), holder.records.sessions(chain)
    copies = (_copy_of(archive, session, holder, held[key]) if key in held else None for key, session in own.items())
    return all(copy and copy.until == inf for copy in copies)


def _fullest_first(found: tuple[Archive, Session]) -> tuple[float, ...]:
    session = found[1]
    return -session.activity.rows, -session.usage.tokens, session.end_reason == _MOVED_AWAY


def _copies_among(found: Sequence[tuple[Archive, Session]]) -> dict[Archive, CopiedSession]:
    """Tell what each version of a session has in common with those before it."""
    copies = {}
    for at, (archive, session) in enumerate(found):
        if matches := [copy for other in found[:at] if (copy := _copy_of(archive, session, *other))]:
            copies[archive] = max(matches, key=lambda copy: copy.until)
    return copies


def _imported_branches(places: Mapping[str, Sequence[Archive]]) -> Iterator[tuple[Archive, str, CopiedSession]]:
    """Find the branches that an import made of a version which is also there as another profile's session."""
    for key, archives in places.items():
        if (original := branched_by_import(key)) and original in places:
            for archive, holder in product(archives, places[original]):
                branch, held = archive.records.sessions([key]).get(key), holder.records.sessions([original])
                if archive is not holder and branch and held and branch.branched_from == original:
                    copy = _copy_of(archive, branch, holder, held[original])
                    if copy and copy.until >= (branch.started_at or inf):
                        yield archive, key, copy


def copied_sessions(session_ids: Mapping[Archive, Iterable[str]]) -> dict[Archive, dict[str, CopiedSession]]:
    """Find, for each profile, those of its sessions whose usage counts in another."""
    places: dict[str, list[Archive]] = defaultdict(list)
    for archive, keys in session_ids.items():
        for key in keys:
            places[key].append(archive)
    twice = [key for key, archives in places.items() if len(archives) > 1]
    sessions = {archive: archive.records.sessions(twice) for archive in session_ids}
    copies: dict[Archive, dict[str, CopiedSession]] = {archive: {} for archive in session_ids}
    for key in twice:
        found = sorted(
            ((each, sessions[each][key]) for each in places[key] if key in sessions[each]), key=_fullest_first
        )
        matches = _copies_among(found)
        if matches and all(copy.until < inf for copy in matches.values()):
            # All went on. One whose calls were logged can be split exactly, so the others count whole.
            matches = _copies_among(sorted(found, key=lambda each: bool(each[0].records.calls([key]))))
        for archive, copy in matches.items():
            copies[archive][key] = copy
    for archive, key, copy in _imported_branches(places):
        copies[archive][key] = copy
    for shown, repeated in _twins([*session_ids]):
        # An agent that runs another may not know what that spent.
        counted, spare = (repeated, shown) if repeated.tokens and not shown.tokens else (shown, repeated)
        if counted.archive in places.get(counted.id, ()) and spare.archive in places.get(spare.id, ()):
            for each in spare.archive.conversations([spare.id]):
                copy = CopiedSession(counted.archive.profile.name, inf, frozenset([""]))
                copies[spare.archive] |= {key: copy for key in each.chain if spare.archive in places.get(key, ())}
    return copies
