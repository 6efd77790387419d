"""Usage by the time of each model call: the ledger, and one conversation's turns."""

from hermes_tui.api.archive import Archive, Family
from hermes_tui.history.turn_costs import TurnCost, turn_costs


def update_ledger(archive: Archive) -> None:
    """From the catalogue as it is. The stats do this themselves; doing it ahead spares them the wait."""
    cache = archive.cache
    cache.run(lambda: cache.ledger.update(cache.catalogue, archive.notes))


def turns_of(archive: Archive, family: Family) -> list[TurnCost]:
    cache, (conversation, lineage) = archive.cache, family
    chains = [conversation.chain, *lineage.subagent_chains(conversation.id)]
    sessions = [[lineage.sessions[key] for key in chain] for chain in chains]
    own, *helpers = cache.run(lambda: cache.ledger.placed(cache.catalogue, archive.notes, sessions))
    return turn_costs(own.transcript, own.measures, own.calls, [call for each in helpers for call in each.calls])
