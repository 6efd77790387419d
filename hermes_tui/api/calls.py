"""Usage call by call, for the questions that the index's sums by day cannot answer."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from math import inf
from typing import NamedTuple

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.copied_sessions import CopiedSession
from hermes_tui.index.spending import Sum, Unpriced, time_zone
from hermes_tui.index.usage import PlacedChain, UsageTable
from hermes_tui.model.calls import PlacedCall, gathered
from hermes_tui.model.periods import Span, period_of
from hermes_tui.model.records import Conversation, Session
from hermes_tui.model.turn_costs import TurnCost, Turns, turn_costs
from hermes_tui.model.usage import PERIODS, UNKNOWN_KEY, Caveats, all_caveats, day_of, total
from hermes_tui.text.fold import fold


class CallChoice(NamedTuple):
    """Which of a conversation's model calls count, and at what time."""

    span: Span = Span()
    by_start: bool = False
    deeds: Collection[tuple[int, float | None]] | None = None
    """Only the turns with these tool calls, each as its message's id and time."""
    copies: Mapping[str, CopiedSession] = {}


class CountedCall(NamedTuple):
    conversation: Conversation
    session: Session
    call: PlacedCall
    day: str

    def key(self, grouping: str) -> str | None:
        """Its group, if it has one."""
        if grouping in PERIODS:
            return period_of(self.day, grouping)
        conversation, call = self.conversation, self.call
        return {
            "model": call.model or UNKNOWN_KEY,
            "source": fold(conversation.surface),
            "job": conversation.job,
            "session": conversation.id,
            "chat": None if conversation.job else conversation.id,
            "part": f"{call.session}:{call.task}" if call.task else call.session,
        }[grouping]


def update_usage(archive: Archive) -> None:
    """Work out the usage of what has changed. The stats do this themselves; doing it ahead spares them the wait."""
    archive.run(lambda: UsageTable(archive.catalogue, archive.records, archive.notes).update(time_zone()))


def _placed(archive: Archive, family: Family) -> tuple[PlacedChain, list[PlacedCall]]:
    """The conversation's own chain, and its sub-agents' calls."""
    table, (conversation, lineage) = UsageTable(archive.catalogue, archive.records, archive.notes), family
    chains = [conversation.chain, *lineage.subagent_chains(conversation.id)]
    own, *helpers = archive.run(lambda: [table.place([lineage.sessions[key] for key in chain]) for chain in chains])
    return own, [call for each in helpers for call in each.calls]


def _time_of(call: PlacedCall, family: Family, choice: CallChoice) -> float | None:
    session = family.lineage.sessions[call.session]
    return (session.started_at or session.last_active) if choice.by_start else call.at


def _chooser(family: Family, own: PlacedChain, choice: CallChoice) -> Callable[[PlacedCall], bool]:
    turns = None if choice.deeds is None else Turns(own.transcript, own.measures)
    wanted = {turns.of_row(*deed) for deed in choice.deeds or ()} if turns else set()

    def is_chosen(call: PlacedCall) -> bool:
        copy = choice.copies.get(call.session)
        if copy and call.task in copy.tasks and (call.at or 0) <= copy.until:
            return False
        return choice.span.holds(_time_of(call, family, choice)) and (not turns or turns.of_call(call) in wanted)

    return is_chosen


def turns_of(archive: Archive, family: Family, choice: CallChoice | None = None) -> list[TurnCost]:
    """What each turn cost. With a `choice`, only the turns that have one of its calls."""
    own, delegated = _placed(archive, family)
    return turn_costs(own.transcript, own.measures, own.calls, delegated, choice and _chooser(family, own, choice))


def _is_counted_elsewhere(session: Session, copies: Mapping[str, CopiedSession]) -> bool:
    copy = copies.get(session.id)
    return copy is not None and copy.until == inf and all(each.task in copy.tasks for each in session.side_tasks)


def counted_calls(archive: Archive, family: Family, choice: CallChoice) -> Iterator[CountedCall]:
    """The chosen calls. The first of an unpriced or included session says so, wherever that session began."""
    conversation, sessions = family.conversation, family.lineage.sessions
    if all(_is_counted_elsewhere(sessions[key], choice.copies) for key in conversation.chain + conversation.subagents):
        return
    own, delegated = _placed(archive, family)
    is_chosen, begun = _chooser(family, own, choice), set()
    by_day = gathered([*own.calls, *delegated], lambda call: day_of(_time_of(call, family, choice)))
    for day, calls in by_day.items():
        for call in filter(is_chosen, calls):
            is_first = (row := (call.session, call.model, call.task)) not in begun
            begun.add(row)
            _shared, unpriced, included = call.caveats if is_first else Caveats()
            usage = call.usage._replace(unpriced=unpriced, included=included)
            caveats = Caveats() if choice.by_start else call.caveats
            yield CountedCall(conversation, sessions[call.session], call._replace(usage=usage, caveats=caveats), day)


class CallSums:
    """Adds up single calls, as the index adds up its rows."""

    def __init__(self, calls: Iterable[CountedCall], copies: Collection[str]) -> None:
        """`copies` do not add to the number of conversations."""
        self._calls, self._copies = [*calls], copies

    def _sum(self, key: str, calls: Collection[CountedCall]) -> Sum:
        ids = {each.conversation.id for each in calls}
        usage, caveats = total(each.call.usage for each in calls), all_caveats(each.call.caveats for each in calls)
        return Sum(key, sum(each not in self._copies for each in ids), max(ids, default=""), usage, caveats)

    def total(self) -> Sum:
        return self._sum("", self._calls)

    def sums(self, grouping: str, limit: int | None = None) -> Iterator[Sum]:
        groups = defaultdict(list)
        for each in self._calls:
            groups[each.key(grouping)].append(each)
        return (self._sum(key, calls) for key, calls in groups.items() if key is not None)

    def unpriced(self, grouping: str) -> Iterator[Unpriced]:
        for each in self._calls:
            if each.session.usage.unpriced and not each.session.usage.priced and not each.call.task:
                yield Unpriced(each.key(grouping) or "", each.call.model, each.session.provider, each.call.usage)

    def layers(self, period: str, layer: str) -> Iterator[tuple[str, str, float, float]]:
        for each in self._calls:
            yield each.key(period) or "", each.key(layer) or "", each.call.usage.cost or 0, each.call.usage.tokens

    def conversations_with(self, grouping: str, key: str) -> Iterator[Sum]:
        return CallSums((each for each in self._calls if each.key(grouping) == key), self._copies).sums("session")
