"""The `Reader` for any agent that appends lines. The agent's own part finds its sessions and outlines them."""

import json
import os
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import Price, load_settings
from hermes_tui.errors import Busy, StoreError, UserError
from hermes_tui.model.columns import Columns
from hermes_tui.model.incoming import Changes, IncomingSession, Reader, Record, Retention
from hermes_tui.model.records import MessageTally, latest
from hermes_tui.readers.jsonl import spending
from hermes_tui.readers.jsonl.lines import Source, storable
from hermes_tui.readers.jsonl.outline import Outline, Slot
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

_SLOTS_HELD = 300_000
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


class History(Protocol):
    """One agent's part."""

    def listing(self, unreadable: list[str]) -> dict[str, Stored]:
        """Find the sessions. What could not be looked into is added to `unreadable`."""

    def outline(self, session_id: str) -> Outline: ...

    def retention(self) -> Retention: ...

    def close(self) -> None: ...


class Seen(NamedTuple):
    """What the cursor remembers of a session, also after its files have gone. It holds no text."""

    stamp: str = ""
    anchors: Sequence[str] = ()
    messages: int = 0
    calls: int = 0
    last_call: str | None = None
    last_time: float | None = None
    origin: str | None = None
    last_copied_call: str | None = None
    own_since: float | None = None
    later_ids: Sequence[str] = ()
    """Those under which it went on. One of them may be left by itself, once the agent has deleted the others."""


class LinesReader(Reader):
    def __init__(self, profile: Profile, history: History) -> None:
        self._profile = profile
        self._history = history
        self._load_cursor: Callable[[], Mapping[str, Any]] = dict
        self._outlines: dict[str, Outline] = {}
        self._slots_held = 0
        self._has_copied = False
        self._lock = threading.RLock()
        self._thread = threading.local()
        """The listing and the cursor, for one sync."""

    def attach(self, load_cursor: Callable[[], Mapping[str, Any]]) -> None:
        self._load_cursor = load_cursor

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
        """None if its files cannot be read just now."""
        if (stored := self._stored.get(key)) is None:
            return None
        try:
            return self._extended(key, stored)
        except Busy:
            raise
        except (OSError, StoreError) as error:
            handled(error)
            return None

    def _extended(self, key: str, stored: Stored) -> Outline:
        with self._lock:
            outline = self._outlines.pop(key, None)
            self._slots_held -= len(outline.slots) if outline else 0
            sources = [*stored.bases(), *stored.sources]
            if not (outline and outline.extend(sources)):
                (outline := self._history.outline(key)).extend(sources)
            self._let_go(lambda: self._slots_held > _SLOTS_HELD)
            self._outlines[key] = outline
            self._slots_held += len(outline.slots)
            return outline

    def _let_go(self, has_too_many: Callable[[], bool]) -> None:
        while self._outlines and has_too_many():
            self._slots_held -= len(self._outlines.pop(next(iter(self._outlines))).slots)

    def changes(self, cursor: Mapping[str, Any], versions: Mapping[str, str | None]) -> Changes:
        unreadable: list[str] = []
        stored, before = self._list(unreadable), _seen_in(cursor)
        seen = self._thread.seen = dict(before)

        def is_current(key: str, stamp: str) -> bool:
            known = before.get(key)
            if not known or known.stamp != stamp:
                return False
            is_left_out = stored[key].deleted_at or not (known.messages or known.calls)
            return bool(is_left_out) or (versions.get(key) or "").partition(" ")[0] == stamp

        differing = sorted((key for key, each in stored.items() if not is_current(key, each.stamp)), key=self._modified)
        read = self._look_at(differing)
        changed = [key for key in read if seen[key].messages or seen[key].calls]
        deleted = {key for key in changed if self._was_deleted(key)}
        present = {key for key in stored if key in versions and key not in read}.union(changed)
        # A file that lost calls was rewritten by a migration, or put back from a backup.
        has_shrunk = any(seen[key].calls < before[key].calls for key in read if key in before)
        is_replaced = has_shrunk or cursor.get("folder", self._profile.file_id) != self._profile.file_id
        present |= versions.keys() if unreadable else set()
        unreadable += [path for key in differing if key not in read for path in _unless_gone(stored[key])]
        problem = _("{path} cannot be read, so history may be missing here.")
        return Changes(
            {"sessions": seen, "folder": self._profile.file_id},
            present,
            changed,
            files="replaced" if is_replaced else "same" if changed or present != versions.keys() else "untouched",
            deleted=deleted,
            problem=problem.format(path=unreadable[0]) if unreadable else None,
        )

    def _modified(self, key: str) -> float:
        return max((source.modified for source in self._stored[key].sources), default=0)

    def _was_deleted(self, key: str) -> bool:
        """Tell a person's deletion from the agent's own pruning, which leaves the same mark."""
        if (deleted_at := self._stored[key].deleted_at) is None:
            return False
        days = self.retention().days
        return days is None or deleted_at - (self._seen[key].last_time or deleted_at) < days * 86400

    def _look_at(self, ids: Sequence[str]) -> dict[str, None]:
        """Outline these sessions, and note which of them open with copies. Returns those that could be read."""
        seen, origins, known = self._seen, dict[str, str | None](), set(self._seen)
        for key in ids:
            if outline := self._outline(key):
                slots, origins[key] = outline.slots, self._stored[key].columns.get("origin") or outline.origin
                was = seen.get(key, Seen())
                seen[key] = was._replace(
                    later_ids=sorted({*was.later_ids, *self._stored[key].columns.get("later_ids", "").split()}),
                    stamp=self._stored[key].stamp,
                    anchors=outline.anchors,
                    messages=len(slots),
                    calls=len(outline.calls),
                    last_call=next(reversed(outline.calls), None),
                    last_time=latest(was.last_time, *(slot.at for slot in slots)),
                )
        holders: dict[str, list[str]] = {}
        for key, each in seen.items() if origins else ():
            for anchor in each.anchors:
                holders.setdefault(anchor, []).append(key)
        for key, named in origins.items():
            others = [each for each in holders.get(next(iter(seen[key].anchors), ""), ()) if each != key]
            if named in seen or named in self._stored:
                self._link(key, named)
            elif seen[key].origin or key not in known:
                earlier = [each for each in others if each in known or self._comes_first(each, key, origins)]
                self._link(
                    key, seen[key].origin or max(earlier, key=lambda each: self._shared(each, key), default=None)
                )
        return dict.fromkeys(origins)

    def _shared(self, origin: str, key: str) -> int:
        """Count the messages with which a session opens that another has too."""
        theirs, ours = self._outline(origin), self._outline(key)
        uids = {slot.uid for slot in theirs.slots} if theirs else set()
        return len([*takewhile(lambda slot: slot.uid in uids, ours.slots)]) if ours else 0

    def _comes_first(self, one: str, other: str, origins: Mapping[str, str | None]) -> bool:
        """Of two that open alike and do not say which is the copy, take the one that ended first for the original."""

        def rank(key: str) -> tuple[bool, bool, float, str]:
            outline = self._outline(key)
            opens_with_summary = bool(outline and outline.slots and outline.slots[0].kind == "summary")
            return origins.get(key) is not None, opens_with_summary, self._seen[key].last_time or 0, key

        return rank(one) < rank(other)

    def _link(self, key: str, origin: str | None) -> None:
        seen, ours, ancestor = self._seen, self._outline(key), origin
        for _step in seen:
            if ancestor in (None, key):
                break
            ancestor = seen.get(ancestor or "", Seen()).origin
        if origin is None or ours is None or ancestor == key:
            return
        if key not in seen.get(origin, Seen()).later_ids and (theirs := self._outline(origin)):
            copied, own = [*takewhile(theirs.calls.__contains__, ours.calls)], ours.slots[self._shared(origin, key) :]
        elif seen[key].origin:
            return
        else:  # The original has gone since it was last read.
            last, until = seen.get(origin, Seen()).last_call, seen.get(origin, Seen()).last_time or 0
            copied = [name for name, call in ours.calls.items() if name == last or (call.at or until + 1) <= until]
            own = [slot for slot in ours.slots if (slot.at or 0) > until]
        last_copied = copied[-1] if copied else seen[key].last_copied_call
        seen[key] = seen[key]._replace(
            origin=origin, last_copied_call=last_copied, own_since=own[0].at if own else None
        )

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
            if (outline := self._outline(key)) and (outline.slots or outline.calls):
                yield self._session(outline, prices)

    def _session(self, outline: Outline, prices: Mapping[str, Price]) -> IncomingSession:
        key, slots = outline.id, outline.slots
        stored, seen, names = self._stored[key], self._seen.get(key, Seen()), [*outline.calls]
        own = names[names.index(seen.last_copied_call) + 1 :] if seen.last_copied_call in outline.calls else names
        calls = spending.logged_calls(key, {name: outline.calls[name] for name in own}, prices)
        times = (
            [each.at for each in slots if each.at] or [call.at for call in calls if call.at] or [self._modified(key)]
        )
        columns = {
            "id": key,
            "source": "cli",
            "model": Counter(call.model for call in calls).most_common(1)[0][0] if calls else None,
            "started_at": seen.own_since or times[0],
            "ended_at": max(times),
            "hidden": int(not slots),
            **{name: cell for each in (outline.columns, stored.columns) for name, cell in each.items() if cell},
            **spending.summed(calls),
        }
        origin = columns.pop("origin", None) or outline.origin or seen.origin
        marker = columns.pop("link", None) or "_branched_from"
        if parent := columns.get("parent_session_id") or origin:
            columns |= {"parent_session_id": parent, "model_config": json.dumps({marker: parent})}
        columns = {name: valid_unicode(cell) if type(cell) is str else cell for name, cell in columns.items()}
        start = next((at for at in reversed(range(len(slots))) if slots[at].kind == "prompt"), 0)
        version = f"{stored.stamp} {start} {_checksum(slots[: start + 1])}"
        tally = MessageTally(len(slots), max(times) if slots else None)
        return IncomingSession(key, columns, (), spending.by_model(calls), calls, version, tally)

    def read(self, versions: Mapping[str, str | None]) -> Iterator[IncomingSession]:
        prices = _own_prices()
        self._has_copied = True
        for key, version in versions.items():
            if outline := self._outline(key):
                with self._lock:
                    session, slots = self._session(outline, prices), [*outline.slots]
                _stamp, start, checksum = (version or " 0 ").split(" ")
                tail = int(start) if _checksum(slots[: int(start) + 1]) == checksum else 0
                yield session._replace(messages=self._records(outline, slots[tail:]), is_tail=tail > 0)

    def _records(self, outline: Outline, slots: Sequence[Slot]) -> Iterator[Record]:
        sources = outline.sources
        try:
            with ExitStack() as stack:
                opened: dict[int, Callable[[int], bytes]] = {}
                for slot in slots:
                    lines = []
                    for number, position, checksum in slot.places:
                        if number not in opened:
                            opened[number] = stack.enter_context(sources[number].opened())
                        if zlib.crc32(line := opened[number](position)) != checksum:
                            raise FileNotFoundError
                        lines.append(storable(line))
                    record = {"uid": slot.uid, "kind": slot.kind, "at": slot.at, "lines": lines, **(slot.details or {})}
                    outline.complete(record, sources[slot.places[0][0]])
                    yield record | {"undone": True} if slot.undone else record
        except (OSError, IndexError) as error:
            handled(error)
            with self._lock:
                self._let_go(lambda: True)
            message = _("{path} keeps being replaced. Try again later.")
            raise Busy(message.format(path=os.path.dirname(sources[0].name))) from error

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
            self._let_go(lambda: self._has_copied and len(self._outlines) > _OUTLINES_HELD_WHEN_DONE)
            self._has_copied = False


def _seen_in(cursor: Mapping[str, Any]) -> dict[str, Seen]:
    return {key: Seen(*each) for key, each in cursor.get("sessions", {}).items()}


def _unless_gone(stored: Stored) -> list[str]:
    """A file that was moved a moment ago is no problem."""
    return [each.name for each in stored.sources[:1] if not os.path.isabs(each.name) or os.path.exists(each.name)]


def _checksum(slots: Sequence[Slot]) -> str:
    checksum = 0
    for slot in slots:
        mark = slot.uid, slot.undone, [place[2] for place in slot.places]
        checksum = zlib.crc32(ascii(mark).encode(), checksum)
    return f"{checksum:x}"


def _own_prices() -> Mapping[str, Price]:
    with suppress_and_log(UserError):
        return load_settings().prices
    return {}
