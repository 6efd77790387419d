"""When an agent may delete a conversation that we do not keep."""

import time

from hermes_tui.api.archive import Archive
from hermes_tui.errors import StoreError
from hermes_tui.index.catalogue import NOTHING, Condition
from hermes_tui.model.incoming import Retention
from hermes_tui.model.records import Conversation
from hermes_tui.system.log import suppress_and_log

WARNING_DAYS = 14
_DAY = 86_400


def retention_of(archive: Archive) -> Retention:
    try:
        with suppress_and_log(StoreError):
            return archive.syncer.reader.retention()
        return Retention()
    finally:
        archive.syncer.release()


def expires_at(conversation: Conversation, retention: Retention) -> float | None:
    """Give the time from which the agent may delete it, whether or not we hold it."""
    since: float | None = getattr(conversation, retention.counts_from)
    return None if retention.days is None or since is None else since + retention.days * _DAY


def is_due(conversation: Conversation, retention: Retention) -> bool:
    moment = expires_at(conversation, retention)
    return moment is not None and moment <= time.time() + WARNING_DAYS * _DAY


def expiring(archive: Archive) -> Condition:
    """Select the conversations that we do not keep, and that are due within the warning's days or overdue."""
    if not archive.catalogue.count(Condition("NOT copied")) or (retention := retention_of(archive)).days is None:
        return NOTHING
    return Condition(
        f"{retention.counts_from} <= ? AND NOT copied", (time.time() + (WARNING_DAYS - retention.days) * _DAY,)
    )


def count_expiring(archive: Archive) -> int:
    return archive.run(lambda: archive.catalogue.count(expiring(archive) & Condition("NOT deleted")))
