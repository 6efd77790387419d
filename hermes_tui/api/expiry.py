"""When Hermes may prune a conversation that we do not keep."""

import json
import time
from typing import Literal, NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.config.profiles import DATABASE_NAME
from hermes_tui.config.pruning import pruning_settings
from hermes_tui.index.cache_file import AMONG
from hermes_tui.index.catalogue.conditions import NOTHING, Condition, among
from hermes_tui.model import cells
from hermes_tui.model.records import Conversation
from hermes_tui.readers.database import Damaged
from hermes_tui.readers.hermes.store import Store
from hermes_tui.system.log import tolerating

WARNING_DAYS = 14
_DAY = 86_400
_RECENT_PRUNE_DAYS = 30


class Pruning(NamedTuple):
    """Hermes' rule for one profile, and what our keeping exempts from it."""

    days: float | None = None
    """None if Hermes does not prune by itself."""
    counts_from: Literal["idle_since", "ended_part_since"] = "idle_since"
    keeping: bool = False
    left_out: tuple[str, ...] = ()
    forgotten: frozenset[str] = frozenset()

    def expires_at(self, conversation: Conversation) -> float | None:
        since: float | None = getattr(conversation, self.counts_from)
        exempt = self.keeping and conversation.source not in self.left_out and conversation.id not in self.forgotten
        return None if self.days is None or since is None or exempt or conversation.copied else since + self.days * _DAY

    def expiring(self) -> Condition:
        """The conversations whose `expires_at` is within the warning's days, or past."""
        if self.days is None:
            return NOTHING
        due = Condition(f"{self.counts_from} <= ? AND NOT copied", (time.time() + (WARNING_DAYS - self.days) * _DAY,))
        unkept = Condition(f"source {AMONG}", (json.dumps(self.left_out),)) | among(self.forgotten)
        return due & unkept if self.keeping else due


def _pruned_lately(hermes: Store) -> bool:
    with tolerating(Damaged):
        if "state_meta" in hermes.schema.objects:
            for (last,) in hermes.database.query("SELECT value FROM state_meta WHERE key = 'last_auto_prune'"):
                return time.time() - (cells.moment(last) or 0) < _RECENT_PRUNE_DAYS * _DAY
    return False


def pruning_of(archive: Archive) -> Pruning:
    profile, union = archive.profile, archive.union
    is_a_home = profile.database.name == DATABASE_NAME and (profile.folder / "config.yaml").exists()
    if (hermes := union.hermes) is None or not (profile.kind == "hermes" or (profile.kind == "file" and is_a_home)):
        return Pruning()
    settings, is_current = pruning_settings(profile.folder), hermes.schema.has("messages", "message_uid")
    prunes = (is_current or _pruned_lately(hermes)) if settings.auto_prune is None else settings.auto_prune
    if not prunes or settings.retention_days < 0:
        return Pruning()
    counts_from: Literal["idle_since", "ended_part_since"] = "idle_since" if is_current else "ended_part_since"
    return Pruning(
        settings.retention_days, counts_from, union.state.keeping, union.state.left_out, frozenset(union.forgotten())
    )


def count_expiring(archive: Archive) -> int:
    where = pruning_of(archive).expiring()
    return archive.cache.run(lambda: archive.cache.catalogue.count(where))
