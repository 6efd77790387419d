"""Chooses single model calls, for the questions that the index's sums by day cannot answer."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from math import inf
from typing import NamedTuple

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.copied_sessions import CopiedSession
from hermes_tui.index.catalogue import Condition
from hermes_tui.index.file import FIGURES
from hermes_tui.index.spending import Spending, time_zone
from hermes_tui.index.usage import PlacedChain, UsageTable
from hermes_tui.model.calls import PlacedCall, TurnCost, Turns, gathered, turn_costs
from hermes_tui.model.records import Session
from hermes_tui.model.usage import UNKNOWN_KEY, Caveats, Days, Span, day_of
from hermes_tui.text.fold import fold

UsageRow = tuple[object, ...]
_COLUMNS = ("conversation", "session", "task", "model", "source", "job", "provider", "estimable", "day", *FIGURES)


class CallChoice(NamedTuple):
    """Which of a conversation's model calls count, and at what time."""

    span: Span = Span()
    by_start: bool = False
    tool_calls: Collection[tuple[int, float | None]] | None = None
    """Only the turns with these, each as its message's id and time."""
    copies: Mapping[str, CopiedSession] = {}


def update_usage(archive: Archive) -> None:
    """Work out the usage of what has changed. The stats do this themselves; doing it ahead spares them the wait."""
    archive.run(lambda: UsageTable(archive.catalogue, archive.records, archive.notes).update(time_zone()))


def _placed(
    archive: Archive, family: Family, copies: Mapping[str, CopiedSession]
) -> tuple[PlacedChain, list[PlacedCall]]:
    """Put a time on the calls of the conversation's own chain, and on those of its sub-agents."""
    table, (conversation, lineage) = UsageTable(archive.catalogue, archive.records, archive.notes), family
    chains = [conversation.chain, *lineage.subagent_chains(conversation.id)]
    rests = {key: copy.rest for chain in chains for key in chain if (copy := copies.get(key)) and copy.rest}
    parts = [[rests.get(key) or lineage.sessions[key] for key in chain] for chain in chains]
    after = {key: copies[key].until for key in rests}
    own, *helpers = archive.run(lambda: [table.place(each, after) for each in parts])
    return own, [call for each in helpers for call in each.calls]


def _time_of(call: PlacedCall, family: Family, choice: CallChoice) -> float | None:
    session = family.lineage.sessions[call.session]
    return (session.started_at or session.last_active) if choice.by_start else call.at


def _chooser(family: Family, own: PlacedChain, choice: CallChoice) -> Callable[[PlacedCall], bool]:
    turns = None if choice.tool_calls is None else Turns(own.transcript, own.measures)
    wanted = {turns.of_row(*call) for call in choice.tool_calls or ()} if turns else set()

    def is_chosen(call: PlacedCall) -> bool:
        copy = choice.copies.get(call.session)
        if copy and not copy.rest and call.task in copy.tasks and (call.at or 0) <= copy.until:
            return False
        return choice.span.holds(_time_of(call, family, choice)) and (not turns or turns.of_call(call) in wanted)

    return is_chosen


def turns_of(archive: Archive, family: Family, choice: CallChoice | None = None) -> list[TurnCost]:
    """Give what each turn cost. With a `choice`, only the turns that have one of its calls."""
    own, delegated = _placed(archive, family, choice.copies if choice else {})
    return turn_costs(own.transcript, own.measures, own.calls, delegated, choice and _chooser(family, own, choice))


def _is_counted_elsewhere(session: Session, copies: Mapping[str, CopiedSession]) -> bool:
    copy = copies.get(session.id)
    return copy is not None and copy.until == inf and all(each.task in copy.tasks for each in session.side_tasks)


def usage_rows(archive: Archive, family: Family, choice: CallChoice) -> Iterator[UsageRow]:
    """Give the chosen calls. The first of an unpriced or included session says so, wherever that session began."""
    conversation, sessions = family.conversation, family.lineage.sessions
    if all(_is_counted_elsewhere(sessions[key], choice.copies) for key in conversation.chain + conversation.subagents):
        return
    own, delegated = _placed(archive, family, choice.copies)
    is_chosen, begun = _chooser(family, own, choice), set()
    by_day = gathered([*own.calls, *delegated], lambda call: day_of(_time_of(call, family, choice)))
    for day, calls in by_day.items():
        for call in filter(is_chosen, calls):
            is_first = (row := (call.session, call.model, call.task)) not in begun
            begun.add(row)
            _shared, unpriced, included = call.caveats if is_first else Caveats()
            usage = call.usage._replace(unpriced=unpriced, included=included)
            caveats = Caveats() if choice.by_start else call.caveats
            session, model = sessions[call.session], call.model or UNKNOWN_KEY
            is_estimable = bool(session.usage.unpriced and not session.usage.priced and not call.task)
            labels = (conversation.id, session.id, call.task, model, fold(conversation.surface), conversation.job)
            figures = (figure if figure < 2**63 else float(figure) for figure in (*usage, *caveats))
            yield (*labels, session.provider, is_estimable, day, *figures)


@contextmanager
def spending_of(rows: Iterable[UsageRow], days: Days | None) -> Iterator[Spending]:
    """Put calls in a table like the index's, so that the same queries add them up."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE usage (profile, {', '.join(_COLUMNS)})")
        connection.executemany(f"INSERT INTO usage VALUES (0{', ?' * len(_COLUMNS)})", rows)
        yield Spending(connection, 0, Condition(), days, None)
