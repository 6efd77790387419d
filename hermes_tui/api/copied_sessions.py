"""Sessions that lie in several profiles, because Hermes moved them or their file was copied."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import inf
from operator import le
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.model.copies import same_message
from hermes_tui.model.records import Row, Session

_MOVED_AWAY = "adopted_by_profile"


class CopiedSession(NamedTuple):
    """What of a session another profile already counts."""

    holder: str
    until: float
    """The time of the last message that they share, if both went on."""
    tasks: frozenset[str]
    """Those that the holder has too, with "" for the agent's own calls. Hermes moves a chat without its side tasks."""


def _copy_of(archive: Archive, session: Session, holder: Archive, held: Session) -> CopiedSession | None:
    """None for another chat under the same id."""
    if session.started_at != held.started_at:
        return None
    own, others = archive.stored.ids([session.id]), holder.stored.ids([session.id])

    def row(at: int) -> Row | None:
        return archive.stored.by_id([own[at]]).get(own[at])

    def differs(at: int) -> bool:
        one, other = row(at), holder.stored.by_id([others[at]]).get(others[at])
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
    return CopiedSession(holder.profile.name, last.timestamp, tasks) if last and last.timestamp else None


def _fullest_first(found: tuple[Archive, Session]) -> tuple[float, ...]:
    session = found[1]
    return -session.activity.rows, -session.usage.tokens, session.end_reason == _MOVED_AWAY


def copied_sessions(session_ids: Mapping[Archive, Iterable[str]]) -> dict[Archive, dict[str, CopiedSession]]:
    """For each profile, those of its sessions that count in another."""
    places: dict[str, list[Archive]] = defaultdict(list)
    for archive, keys in session_ids.items():
        for key in keys:
            places[key].append(archive)
    twice = [key for key, archives in places.items() if len(archives) > 1]
    sessions = {archive: archive.stored.sessions(twice) for archive in session_ids}
    copies: dict[Archive, dict[str, CopiedSession]] = {archive: {} for archive in session_ids}
    for key in twice:
        found = sorted(
            ((each, sessions[each][key]) for each in places[key] if key in sessions[each]), key=_fullest_first
        )
        for at, (archive, session) in enumerate(found):
            if matches := [copy for other in found[:at] if (copy := _copy_of(archive, session, *other))]:
                copies[archive][key] = max(matches, key=lambda copy: copy.until)
    return copies
