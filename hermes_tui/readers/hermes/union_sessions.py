"""The sessions of Hermes' database and of the kept copy, each once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from hermes_tui.model.lineage import is_from_before_compression
from hermes_tui.model.records import RECOVERED_SOURCE, UNDONE, MessageTally, Session, latest
from hermes_tui.model.usage import total
from hermes_tui.readers.hermes.kept_layout import Numbering
from hermes_tui.readers.hermes.sessions import NameTest, SessionReader
from hermes_tui.readers.hermes.store import Store
from hermes_tui.readers.hermes.union_messages import UnionMessages


class UnionSessions(SessionReader):
    def __init__(self, hermes: Store | None, kept: Store, messages: UnionMessages, numbering: Numbering) -> None:
        self._hermes = hermes
        self._kept = kept
        self._stores = [store for store in (hermes, kept) if store]
        self._messages = messages
        self._numbering = numbering

    def by_id(self, keys: Iterable[str]) -> list[Session]:
        wanted = list(keys)
        present = {session.id: session for session in self._hermes.sessions.by_id(wanted)} if self._hermes else {}
        for copy in self._kept.sessions.by_id(wanted):
            last_id = self._numbering.shown(copy.activity.last_id) if copy.activity.rows else 0
            kept = copy._replace(activity=copy.activity._replace(last_id=last_id), kept=True, copied=True)
            own = present.get(kept.id)
            present[kept.id] = self._combined(own, kept) if own else kept._replace(hermes_activity=MessageTally())
        return [*present.values()]

    def _combined(self, own: Session, kept: Session) -> Session:
        """Hermes' word counts, but it cannot take away a parent, a continuation, usage or messages."""
        if own.source == RECOVERED_SOURCE:
            session = kept._replace(activity=own.activity)
        else:
            spent = [total(row.usage for row in each.model_usage).tokens for each in (own, kept)]
            session = own._replace(
                parent_id=own.parent_id or kept.parent_id,
                usage=own.usage if own.usage.tokens >= kept.usage.tokens else kept.usage,
                model_usage=own.model_usage if spent[0] >= spent[1] else kept.model_usage,
                copied=True,
            )
        if is_from_before_compression(own, kept):
            session = session._replace(ended_at=kept.ended_at, end_reason=kept.end_reason)
        if (own.activity.rows, own.activity.last_id) == (kept.activity.rows, kept.activity.last_id):
            return session
        overlap = self._messages.overlap(own.id)
        lost = overlap.only_kept if own.activity.rows else frozenset(overlap.ids)
        if not lost:
            return session._replace(copied=overlap.all_copied)
        shown = [
            key for key, _role, state, _odd in self._messages.outline_of([*lost - overlap.undone]) if state != UNDONE
        ]
        last_time = latest(own.activity.last_time, kept.activity.last_time if shown else None)
        activity = MessageTally(len(overlap.ids), overlap.ids[-1], last_time, own.activity.inactive_id_sum - sum(shown))
        return session._replace(
            activity=activity, hermes_activity=own.activity, kept=session.kept or bool(shown), copied=overlap.all_copied
        )

    def relatives(self, keys: Sequence[str]) -> set[str]:
        return {key for store in self._stores for key in store.sessions.relatives(keys)}

    def everything(self, keys: Iterable[str]) -> Iterator[list[Session]]:
        return self.in_families(chain(keys, self._without_a_row()), set(), lambda: True)

    def _without_a_row(self) -> Iterator[str]:
        if hermes := self._hermes:
            hermes.database.check_indexes_if_small()
            yield from hermes.sessions.message_owners()
            yield from hermes.sessions.activities() if hermes.database.damaged else ()

    def recently_active(self, wanted: int) -> set[str]:
        found = self._hermes.sessions.recently_active(wanted) if self._hermes else set()
        return found if len(found) >= wanted else found | self._kept.sessions.recently_active(wanted)

    def digests(self) -> dict[str, int]:
        found = self._hermes.sessions.digests() if self._hermes else {}
        for key, revision in self._kept.database.query("SELECT id, revision FROM kept_sessions"):
            found[key] = found.get(key, 0) ^ revision
        return found

    def passing(self, test: NameTest) -> list[str]:
        """A title that Hermes has changed since the last copy no longer names its session."""
        kept = self._kept.sessions.passing(test)
        if self._hermes is None:
            return kept
        present = self._hermes.sessions.present(kept)
        return [*self._hermes.sessions.passing(test), *(key for key in kept if key not in present)]

    def system_prompt(self, session_id: str) -> str | None:
        return next(filter(None, (store.sessions.system_prompt(session_id) for store in self._stores)), None)

    def raw(self, session_id: str) -> dict[str, object]:
        rows = [row for store in self._stores if (row := store.sessions.raw(session_id))]
        parent = next(filter(None, (row.get("parent_session_id") for row in rows)), None)
        return rows[0] | ({"parent_session_id": parent} if parent else {}) if rows else {}
