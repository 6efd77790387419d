"""From a query's filters to a set of conversations."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from operator import or_

from hermes_tui.api.archive import Archive
from hermes_tui.errors import Checkpoint, never_superseded
from hermes_tui.index.catalogue.catalogue import Chain
from hermes_tui.index.catalogue.conditions import Condition, Marks, among, condition_for, in_state
from hermes_tui.index.text.documents import Scope, documents
from hermes_tui.model.decode import shown_calls
from hermes_tui.query.language import ACTIVITY_STATES, Filter, Query
from hermes_tui.text.fold import fold

_BATCH = 500


def _unindexed(archive: Archive) -> tuple[Iterator[Chain], set[str]]:
    """The chains that the index cannot speak for, and all the roots whose indexed data is not to be used."""
    if archive.cache.index is None:
        return archive.cache.catalogue.chains(), set()
    backlog = archive.cache.index.current_backlog(archive.cache.catalogue)
    return archive.cache.catalogue.chains_at([*backlog.outdated]), backlog.stale_roots


def _calls_in(archive: Archive, chain: Chain, checkpoint: Checkpoint) -> Counter[str]:
    checkpoint()
    entries = archive.transcript(chain.parts).entries
    callers = [entry.id for entry in entries if entry.role == "assistant" and entry.piece != "summary"]
    names: Counter[str] = Counter()
    for start in range(0, len(callers), _BATCH):
        rows = archive.union.messages.rows(callers[start : start + _BATCH]).values()
        calls = (part for row in rows for call in shown_calls(row.tool_calls) for part in call.parts)
        names.update(fold(call.name) for call in calls if call.name)
    return names


def tool_calls_by_conversation(archive: Archive, checkpoint: Checkpoint = never_superseded) -> dict[str, Counter[str]]:
    """From the index as far as it goes, and from the database for the rest: this never waits for a build."""
    chains, stale = _unindexed(archive)
    found = archive.cache.index.tool_calls(stale) if archive.cache.index else {}
    for chain in chains:
        found.setdefault(chain.conversation, Counter()).update(_calls_in(archive, chain, checkpoint))
    return found


def _calling(archive: Archive, tools: tuple[str, ...], checkpoint: Checkpoint) -> set[str]:
    chains, stale = _unindexed(archive)
    found = archive.cache.index.conversations_calling(tools, stale) if archive.cache.index else set()
    return found | {chain.conversation for chain in chains if _calls_in(archive, chain, checkpoint).keys() & tools}


def _having_role(archive: Archive, wanted: Filter, checkpoint: Checkpoint) -> set[str]:
    scope = Scope.of(Query(filters=(wanted._replace(negated=False),)))
    chains, stale = _unindexed(archive)
    found = archive.cache.index.conversations_with(scope, stale) if archive.cache.index else set()
    for chain in chains:
        checkpoint()
        if chain.conversation not in found and any(map(scope.holds, documents(archive.transcript(chain.parts)))):
            found.add(chain.conversation)
    return found


def _active_on(archive: Archive, wanted: Filter, overlapping: Condition) -> Condition:
    """A conversation that only spans the day counts if it has a message on it."""
    edge = Condition("last_active < ? OR started_at >= ?", (wanted.high, wanted.low))
    spanning = archive.conversations(archive.cache.catalogue.ids(overlapping & ~edge))
    busy = [
        c.id
        for c in spanning
        if archive.union.messages.any_between((c.chain + c.subagents)[:900], wanted.low, wanted.high)
    ]
    return (overlapping & edge) | among(busy)


def _by_activity(archive: Archive, wanted: Filter, checkpoint: Checkpoint) -> Condition:
    from hermes_tui.api.activity_sources import open_activity  # A plain list does without it.

    with open_activity(archive.union, archive.cache, None, checkpoint, patient=True) as sources:
        return among([key for table in sources.tables for key in table.passing(wanted)])


def _in_state(archive: Archive, state: str, marks: Marks, checkpoint: Checkpoint) -> Condition:
    if state == "expiring":
        from hermes_tui.api.expiry import pruning_of  # A plain list does without it.

        return pruning_of(archive).expiring()
    if state in ACTIVITY_STATES:
        return _by_activity(archive, Filter("is", state, values=(state,)), checkpoint)
    return in_state(state, marks)


def filter_condition(archive: Archive, query: Query, checkpoint: Checkpoint = never_superseded) -> Condition:
    """With terms, `role:` and `tool:` choose the messages to search; without, they choose conversations."""
    marks, where = archive.marks(), Condition()
    for wanted in query.filters:
        if wanted.key == "role":
            if query.required:
                continue
            condition = among(_having_role(archive, wanted, checkpoint))
        elif wanted.key == "tool":
            if query.required and not wanted.negated:
                continue
            condition = among(_calling(archive, wanted.values, checkpoint))
        elif wanted.key == "is":
            condition = reduce(or_, (_in_state(archive, state, marks, checkpoint) for state in wanted.values))
        elif wanted.is_of_activity:
            condition = _by_activity(archive, wanted, checkpoint)
        else:
            condition = condition_for(wanted, marks)
            condition = _active_on(archive, wanted, condition) if wanted.key == "on" else condition
        where &= ~condition if wanted.negated else condition
    return where
