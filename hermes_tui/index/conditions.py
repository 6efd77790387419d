"""A query's filters as conditions on the catalogue."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from hermes_tui.query.language import Filter
from hermes_tui.system.sqlite import AMONG
from hermes_tui.text.fold import fold


class Marks(NamedTuple):
    """What the user's notes add to conversations, by id."""

    pinned: frozenset[str] = frozenset()
    archived: frozenset[str] = frozenset()
    tags: Mapping[str, Sequence[str]] = {}


class Condition(NamedTuple):
    """An SQL condition on `conversations`, with its parameters."""

    sql: str = "1"
    values: tuple[object, ...] = ()

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"({self.sql}) AND ({other.sql})", self.values + other.values)

    def __or__(self, other: "Condition") -> "Condition":
        return Condition(f"({self.sql}) OR ({other.sql})", self.values + other.values)

    def __invert__(self) -> "Condition":
        return Condition(f"NOT coalesce({self.sql}, 0)", self.values)


NOTHING = Condition("0")
EXACT_IDS = "conversations"
"""The key of a filter that cannot be typed. `id:` also takes the start of an id."""


def among(ids: Collection[str]) -> Condition:
    return Condition(f"id {AMONG}", (json.dumps([*ids]),)) if ids else NOTHING


def any_of(alternatives: Sequence[Condition]) -> Condition:
    sql = " OR ".join(f"({each.sql})" for each in alternatives)
    return Condition(sql or NOTHING.sql, tuple(value for each in alternatives for value in each.values))


def of_jobs(names: Sequence[str]) -> Condition:
    return Condition(f"job {AMONG}", (json.dumps(names),))


def in_state(state: str, marks: Marks) -> Condition:
    if state in ("archived", "pinned"):
        return Condition(state) | among(getattr(marks, state))
    return Condition("parts > 1" if state == "chain" else state)


def _named(key: str, value: str, marks: Marks) -> Condition:
    if key == "source":
        return Condition("? IN (source, surface)", (value,))
    if key == "job":
        return Condition("job = ?", (value,))
    if key == "tag":
        return among([owner for owner, tags in marks.tags.items() if value in map(fold, tags)])
    if key == "id":
        starting = "SELECT profile, conversation FROM sessions WHERE id >= ? AND id < ?"
        return Condition(f"(profile, id) IN ({starting})", (value, value + "\U0010ffff"))
    if key == "cwd":
        value = fold(os.path.expanduser(value)).rstrip("/\\") or value
    return Condition(f"instr({ {'title': 'titles', 'model': 'models', 'cwd': 'folders'}[key] }, ?)", (value,))


def condition_for(wanted: Filter, marks: Marks) -> Condition:
    """Turn a filter that the catalogue can answer into a condition, leaving its negation aside."""
    if wanted.key == EXACT_IDS:
        return among(wanted.values)
    if wanted.key == "after":
        return Condition("last_active >= ?", (wanted.low,))
    if wanted.key == "before":
        return Condition("coalesce(started_at, last_active) < ?", (wanted.low,))
    if wanted.key == "on":
        return Condition("last_active >= ? AND coalesce(started_at, 0) < ?", (wanted.low, wanted.high))
    if wanted.operator:
        return Condition(f"round({wanted.key}, 9) {wanted.operator} ?", (wanted.low,))
    return any_of([_named(wanted.key, value, marks) for value in wanted.values])
