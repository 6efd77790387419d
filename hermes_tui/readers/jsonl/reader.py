"""The `Reader` for any agent that appends lines. The agent's own part finds its sessions and outlines them."""

import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import Price, load_settings
from hermes_tui.errors import Busy, StoreError, UserError
from hermes_tui.model.columns import Columns, model_config
from hermes_tui.model.incoming import Changes, IncomingSession, Reader, Record, Retention
from hermes_tui.model.records import MessageTally, latest
from hermes_tui.readers.jsonl import spending
from hermes_tui.readers.jsonl.forks import Forks, Seen, as_fork
from hermes_tui.readers.jsonl.lines import Source
from hermes_tui.readers.jsonl.outline import RECENT, Outline, Slot, remove_saved
from hermes_tui.system.folders import cache_folder, name_for
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

_SLOTS_HELD = 300_000
_SLOTS_FOR_A_FILE = 30_000
"""What an outline counts for whose tables lie in a file."""
_OUTLINES_HELD_WHEN_DONE = 8


class Stored(NamedTuple):
    """A session as a listing finds it."""

    sources: Sequence[Source]
    columns: Columns = {}  # noqa: RUF012
    """What the agent keeps outside the session's lines."""
    deleted_at: float | None = None
    bases: Callable[[], Sequence[Source]] = list
    """Finds the files of other sessions whose lines come first. They are no part of the stamp: that past is fixed."""

    @property
    def stamp(self) -> str:
        files = [(each.identity, each.size, each.modified) for each in self.sources]
        return f"{zlib.crc32(ascii((files, self.columns, self.deleted_at)).encode()):x}"


class AgentHistory:
    """One agent's part: it finds the sessions in its home, and has a subclass of `Outline` for their lines."""

    def __init__(self, home: Path, outline: type[Outline]) -> None:
        self.home = home
        self.outline = outline
        self.stores: set[int] = set()
        """The inodes of the databases and folders that the last listing read. If one goes, nobody deleted its chats."""

    def listing(self, unreadable: list[str]) -> dict[str, Stored]:
        """Find the sessions. What could not be looked into is added to `unreadable`."""
        raise NotImplementedError

    def retention(self) -> Retention:
        return Retention()

    def close(self) -> None:
        pass


class _HeldOutlines:
    """The outlines that stay in memory, so that only new lines are parsed. The longest unused goes first."""

    def __init__(self) -> None:
        self._outlines: dict[str, Outline] = {}
        self._slots = 0

    @staticmethod
    def _weight(outline: Outline) -> int:
        return _SLOTS_FOR_A_FILE if outline.file else outline.slot_count

    def take(self, key: str) -> Outline | None:
        if outline := self._outlines.pop(key, None):
            self._slots -= self._weight(outline)
        return outline

    def put(self, outline: Outline) -> None:
        while self._slots > _SLOTS_HELD:
            self.take(next(iter(self._outlines)))
        self._outlines[outline.id] = outline
        self._slots += self._weight(outline)

    def keep_latest(self, count: int) -> None:
        while len(self._outlines) > count:
            self.take(next(iter(self._outlines)))


class LinesReader(Reader):
    def __init__(self, profile: Profile, history: AgentHistory) -> None:
        self._profile = profile
        self._history = history
        self._load_cursor: Callable[[], Mapping[str, Any]] = dict
        self._stored_row: Callable[[str], Columns] = lambda key: {}
        self._held = _HeldOutlines()
        self._saved_in = cache_folder() / "outlines" / name_for(profile.database)
        self._has_copied = False
        self._lock = threading.RLock()
        self._thread = threading.local()
        """The listing and the cursor, for one sync."""

    def attach(self, load_cursor: Callable[[], Mapping[str, Any]], held_columns: Callable[[str], Columns]) -> None:
        self._load_cursor, self._stored_row = load_cursor, held_columns

    def _list(self, unreadable: list[str]) -> dict[str, Stored]:
        if not self._profile.exists:
            raise StoreError(_("{path} does not exist.").format(path=self._profile.database))
        found = self._history.listing(unreadable)
        if unreadable and not found:
            raise StoreError(_("There is no permission to read {path}.").format(path=unreadable[0]))
        self._thread.stored = stored = {valid_unicode(key): each for key, each in found.items()}
        return stored

    @property
    def _stored(self) -> dict[str, Stored]:
        return getattr(self._thread, "stored", None) or self._list([])

    @property
    def _seen(self) -> dict[str, Seen]:
        if not hasattr(self._thread, "seen"):
            self._thread.seen = _seen_in(self._load_cursor())
        seen: dict[str, Seen] = self._thread.seen
        return seen

    def _outline(self, key: str) -> Outline | None:
        """Give a session's outline as of its last line. None if its files cannot be read just now."""
        if (stored := self._stored.get(key)) is None:
            return None
        try:
            return self._extended(key, stored)
        except Busy:
            raise
        except (OSError, StoreError, sqlite3.Error) as error:
            handled(error)
            return None

    def _saved_as(self, key: str) -> Path:
        return self._saved_in / key.encode().hex()[:200]

    def _extended(self, key: str, stored: Stored) -> Outline:
        with self._lock:
            sources, saved_as = [*stored.bases(), *stored.sources], self._saved_as(key)
            if outline := self._held.take(key):
                is_usable = outline.extend(sources, saved_as)
            else:
                outline = self._history.outline(key)
                is_usable = self._seen.get(key, Seen()).is_large and outline.restore(sources, saved_as)
            if not is_usable:
                (outline := self._history.outline(key)).extend(sources, saved_as)
            self._held.put(outline)
            return outline

    def changes(self, cursor: Mapping[str, Any], versions: Mapping[str, str | None]) -> Changes:
        unreadable: list[str] = []
        stored, before = self._list(unreadable), _seen_in(cursor)
        seen = self._thread.seen = dict(before)
        prices = zlib.crc32(ascii(_own_prices()).encode())

        def is_current(key: str, stamp: str) -> bool:
            known = before.get(key)
            if not known or known.stamp != stamp:
                return False
            if stored[key].deleted_at or not (known.messages or known.calls):
                return True
            return (versions.get(key) or "").partition(" ")[0] == stamp and cursor.get("prices") == prices

        differing = sorted((key for key, each in stored.items() if not is_current(key, each.stamp)), key=self._modified)
        read = self._look_at(differing)
        changed = [key for key in read if seen[key].messages or seen[key].calls]
        deleted = {key for key in changed if self._was_deleted(key)}
        present = {key for key in stored if key in versions and key not in read}.union(changed)
        # A file that lost calls was rewritten by a migration, or put back from a backup.
        has_shrunk = any(seen[key].calls < before[key].calls for key in read if key in before)
        is_replaced = has_shrunk or cursor.get("folder", self._profile.file_id) != self._profile.file_id
        is_replaced |= not self._history.stores.issuperset(cursor.get("stores", ()))
        present |= versions.keys() if unreadable else set()
        unreadable += [path for key in differing if key not in read for path in _unless_gone(stored[key])]
        for key in (key for key, each in before.items() if each.is_large and key not in stored):
            remove_saved(self._saved_as(key))
        problem = _("{path} cannot be read, so history may be missing here.")
        return Changes(
            {"sessions": seen, "folder": self._profile.file_id, "stores": [*self._history.stores], "prices": prices},
            present,
            changed,
            files="replaced" if is_replaced else "same" if changed or present != versions.keys() else "untouched",
            deleted=deleted,
            may_hide_edits=False,
            problem=problem.format(path=unreadable[0]) if unreadable else None,
        )

    def _modified(self, key: str) -> float:
        return max((source.modified for source in self._stored[key].sources), default=0)

    def _was_deleted(self, key: str) -> bool:
        """Tell a person's deletion from the agent's own pruning, which leaves the same mark."""
        if (deleted_at := self._stored[key].deleted_at) is None:
            return False
        held, days = self._stored_row(key), self.retention().days
        if held.get("source") == "cron" or _is_subagent(held):  # These are cleared away within hours.
            return False
        return days is None or deleted_at - (self._seen[key].last_time or deleted_at) < days * 86400

    def _look_at(self, ids: Sequence[str]) -> dict[str, None]:
        """Outline these sessions, and note which of them open with copies. Returns those that could be read."""
        seen, origins, known = self._seen, dict[str, str | None](), set(self._seen)
        for key in ids:
            if outline := self._outline(key):
                stored, was = self._stored[key], seen.get(key, Seen())
                if not was.origin and (held := self._stored_row(key)).get("last_copied_call"):
                    was = as_fork(was, held)
                origins[key] = stored.columns.get("origin") or outline.origin
                last_call = next(outline.calls.values(max(0, outline.call_count - 1)), None)
                seen[key] = was._replace(
                    later_ids=sorted({*was.later_ids, *stored.columns.get("later_ids", "").split()}),
                    stamp=stored.stamp,
                    anchors=[*outline.anchors],
                    messages=outline.slot_count,
                    calls=outline.call_count,
                    last_call=last_call.key if last_call else None,
                    last_time=latest(was.last_time, outline.last_time),
                    is_large=outline.file is not None,
                )
        if origins:
            Forks(seen, self._stored, self._outline).find_originals(origins, known)
        return dict.fromkeys(origins)

    def changes_near(self, cursor: Mapping[str, Any], versions: Mapping[str, str | None]) -> Changes | None:
        return None  # Finding one session's files takes the same listing as finding all.

    def newest(self, count: int) -> list[str]:
        chosen = sorted((key for key, each in self._stored.items() if not each.deleted_at), key=self._modified)[-count:]
        if self._seen:
            return chosen
        parents = (self._stored[key].columns.get("parent_session_id") for key in chosen)
        read = self._look_at([*dict.fromkeys([*chosen, *(key for key in parents if key in self._stored)])])
        return [key for key in read if self._seen[key].messages]

    def sessions(self, ids: Sequence[str] | None = None) -> Iterator[IncomingSession]:
        prices = _own_prices()
        for key in self._stored if ids is None else ids:
            with self._lock:
                outline = self._outline(key)
                has_content = outline and (outline.slot_count or outline.call_count)
                session = self._session(outline, prices) if outline and has_content else None
            if session:
                yield session

    def _copied_calls(self, outline: Outline) -> int:
        """Count the calls that a fork opens with, which were paid for in its original."""
        last = outline.calls.get(self._seen.get(outline.id, Seen()).last_copied_call or "")
        return last.number + 1 if last else 0

    def _checksum(self, outline: Outline, start: int, prices: Mapping[str, Price]) -> str:
        """Sum up all that decides what the messages and calls before `start` are."""
        lines = next((slot.checksum for slot in outline.slots.values(start)), None)
        marks = lines, outline.late_changes, sorted(outline.undone), self._copied_calls(outline), prices
        return f"{zlib.crc32(ascii(marks).encode()):x}"

    def _session(self, outline: Outline, prices: Mapping[str, Price]) -> IncomingSession:
        key, copied = outline.id, self._copied_calls(outline)
        stored, seen = self._stored[key], self._seen.get(key, Seen())
        totals = {name: [*figures] for name, figures in outline.totals.items()}
        for each in islice(outline.calls.values(), copied) if copied else ():
            spending.add_call(totals, each.call, -1)
        spent, by_model = spending.usage_columns(totals, prices)
        times = [*filter(None, (outline.first_time, outline.last_time))]
        times = (
            times or [each.call.at for each in outline.calls.values(copied) if each.call.at] or [self._modified(key)]
        )
        held = self._stored_row(key)
        columns = {
            "id": key,
            "source": held.get("source") or "cli",
            "started_at": seen.own_since or times[0],
            "ended_at": max(times),
            "hidden": int(not outline.slot_count),
            **spent,
            **{name: cell for each in (outline.columns(), stored.columns) for name, cell in each.items() if cell},
        }
        origin = columns.pop("origin", None) or outline.origin or seen.origin
        marker = columns.pop("link", None) or "_branched_from"
        if copied:  # The original may be gone by the time that another archive reads this file.
            columns["last_copied_call"] = seen.last_copied_call
        if parent := columns.get("parent_session_id") or origin:
            columns |= {"parent_session_id": parent, "model_config": json.dumps({marker: parent})}
        elif _is_subagent(held):
            columns |= {name: held.get(name) for name in ("parent_session_id", "model_config")}
        columns = {name: valid_unicode(cell) if type(cell) is str else cell for name, cell in columns.items()}
        start = max(0, outline.slot_count - RECENT)
        version = f"{stored.stamp} {start} {self._checksum(outline, start, prices)}"
        tally = MessageTally(outline.slot_count, max(times) if outline.slot_count else None)
        return IncomingSession(key, columns, (), by_model, (), version, tally)

    def read(self, versions: Mapping[str, str | None]) -> Iterator[IncomingSession]:
        prices = _own_prices()
        self._has_copied = True
        for key, version in versions.items():
            with self._lock:
                if not (outline := self._outline(key)):
                    continue
                _stamp, start, checksum = (version or " 0 ").split(" ")
                tail = int(start) if self._checksum(outline, int(start), prices) == checksum else 0
                copied = self._copied_calls(outline)
                first_call = next(outline.slots.values(tail)).calls_before if tail else 0
                calls = [
                    spending.logged_call(key, each.number + 1 - copied, each.key, each.call, prices)
                    for each in outline.calls.values(max(copied, first_call))
                ]
                messages = self._records(outline, islice(outline.slots.values(tail), outline.slot_count - tail))
                session = self._session(outline, prices)
            yield session._replace(messages=messages, calls=calls, is_tail=tail > 0)

    def _records(self, outline: Outline, slots: Iterator[Slot]) -> Iterator[Record]:
        try:
            yield from outline.records(slots)
        except (OSError, IndexError) as error:
            handled(error)
            with self._lock:
                self._held.keep_latest(0)
                remove_saved(self._saved_as(outline.id))
            message = _("{path} keeps being replaced. Try again later.")
            raise Busy(message.format(path=os.path.dirname(outline.sources[0].name))) from error

    def records(self, ids: Sequence[int]) -> dict[int, Record]:
        return {}

    def pictures(self, records: Iterable[Record]) -> Iterable[Path]:
        return ()

    def retention(self) -> Retention:
        return self._history.retention()

    def close(self) -> None:
        """Forget the listing. After a sync that read everything, only the latest outlines are worth their memory."""
        self._thread.__dict__.clear()
        self._history.close()
        with self._lock:
            if self._has_copied:
                self._held.keep_latest(_OUTLINES_HELD_WHEN_DONE)
            self._has_copied = False


def _is_subagent(columns: Columns) -> bool:
    return "_delegate_from" in model_config(columns)


def _seen_in(cursor: Mapping[str, Any]) -> dict[str, Seen]:
    return {key: Seen(*each) for key, each in cursor.get("sessions", {}).items()}


def _unless_gone(stored: Stored) -> list[str]:
    """Name a session's first file, unless it was moved a moment ago, which is no problem."""
    return [each.name for each in stored.sources[:1] if not os.path.isabs(each.name) or os.path.exists(each.name)]


def _own_prices() -> Mapping[str, Price]:
    with suppress_and_log(UserError):
        return load_settings().prices
    return {}
