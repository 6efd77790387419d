"""Telling which session a fork was copied from and where its own part begins, so that no call counts twice."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from hermes_tui.model import cells
from hermes_tui.model.columns import Columns
from hermes_tui.readers.jsonl.outline import Counted, Outline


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
    is_large: bool = False
    """Whether its outline was saved."""


def as_fork(seen: Seen, held: Columns) -> Seen:
    """Take over what another archive knew of a fork, from the row that its backup brought."""
    origin, last_copied = cells.text(held.get("parent_session_id")), cells.text(held.get("last_copied_call"))
    return seen._replace(origin=origin, last_copied_call=last_copied, own_since=cells.moment(held.get("started_at")))


class Forks:
    """Notes in `seen` which sessions open with copies from others."""

    def __init__(
        self, seen: dict[str, Seen], present: Container[str], outline_of: Callable[[str], Outline | None]
    ) -> None:
        self._seen = seen
        self._present = present
        self._outline = outline_of

    def find_originals(self, origins: Mapping[str, str | None], known: Container[str]) -> None:
        """Link each of these sessions to the one that it names, or else to the one whose opening it shares most."""
        seen, holders = self._seen, dict[str, list[str]]()
        for key, each in seen.items():
            for anchor in each.anchors:
                holders.setdefault(anchor, []).append(key)
        for key, named in origins.items():
            if named in seen or named in self._present:
                self._link(key, named)
            elif seen[key].origin or key not in known:
                others = [each for each in holders.get(next(iter(seen[key].anchors), ""), ()) if each != key]
                earlier = [each for each in others if each in known or self._comes_first(each, key, origins)]
                origin = seen[key].origin or max(earlier, key=lambda each: self._shared(each, key), default=None)
                self._link(key, origin)

    def _shared(self, origin: str, key: str) -> int:
        """Count the messages with which a session opens that another has too."""
        theirs, ours = self._outline(origin), self._outline(key)
        if not (theirs and ours):
            return 0
        return sum(1 for _slot in takewhile(lambda slot: theirs.slots.get(slot.uid), ours.slots.values()))

    def _comes_first(self, one: str, other: str, origins: Mapping[str, str | None]) -> bool:
        """Of two that open alike and do not say which is the copy, take the one that ended first for the original."""

        def rank(key: str) -> tuple[bool, bool, float, str]:
            outline = self._outline(key)
            first = next(outline.slots.values(), None) if outline else None
            opens_with_summary = first is not None and first.kind == "summary"
            return origins.get(key) is not None, opens_with_summary, self._seen[key].last_time or 0, key

        return rank(one) < rank(other)

    def _link(self, key: str, origin: str | None) -> None:
        """Note that a session opens with copies from another: its last copied call, and when its own part begins."""
        seen, ours, ancestor = self._seen, self._outline(key), origin
        for _step in seen:
            if ancestor in (None, key):
                break
            ancestor = seen.get(ancestor or "", Seen()).origin
        if origin is None or ours is None or ancestor == key:
            return
        if key not in seen.get(origin, Seen()).later_ids and (theirs := self._outline(origin)):
            copied: Iterable[Counted] = takewhile(lambda each: theirs.calls.get(each.key), ours.calls.values())
            own = ours.slots.values(self._shared(origin, key))
        elif seen[key].origin:
            return
        else:  # The original has gone since it was last read.
            last, until = seen.get(origin, Seen()).last_call, seen.get(origin, Seen()).last_time or 0
            copied = (each for each in ours.calls.values() if each.key == last or (each.call.at or until + 1) <= until)
            own = (slot for slot in ours.slots.values() if (slot.at or 0) > until)
        last_copied = next((each.key for each in deque(copied, 1)), seen[key].last_copied_call)
        own_since = next((slot.at for slot in own), None)
        seen[key] = seen[key]._replace(origin=origin, last_copied_call=last_copied, own_since=own_since)
