"""Reads when Hermes deletes old conversations, and which ones it has told our plugin that it deleted."""

import json
import math
from pathlib import Path
from typing import NamedTuple

from hermes_tui.config.files import effective_config, expand, profile_variables
from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log

PLUGIN = "hermes-tui"
_DEFAULT_DAYS = 90.0
_HOUSEKEEPING = ("prune", "archive", "empty_sweep", "ghost_prune", "profile_repair")


class PruningSettings(NamedTuple):
    auto_prune: bool | None = None
    """None where the file leaves it to the release's default."""
    retention_days: float = _DEFAULT_DAYS


def pruning_settings(folder: Path) -> PruningSettings:
    """Read `sessions` in config.yaml. Where the file cannot be read, Hermes too goes by its defaults."""
    with suppress_and_log(UserError):
        if isinstance(section := effective_config(folder).get("sessions"), dict):
            variables = profile_variables(folder)
            switch = bool(section["auto_prune"]) if "auto_prune" in section else None
            return PruningSettings(switch, _days(expand(str(section.get("retention_days")), variables)))
    return PruningSettings()


def plugin_folder(folder: Path) -> Path:
    return folder / "plugins" / PLUGIN


def reported_deletions(folder: Path, since: float) -> tuple[set[str], set[str]]:
    """Give the sessions that Hermes says it has cleared away, and those that it says a person has deleted."""
    reasons: dict[str, str] = {}
    with suppress_and_log(OSError), open(plugin_folder(folder) / "deletions.jsonl", "rb") as log:
        for line in log:
            with suppress_and_log(ValueError, TypeError, KeyError):
                if (event := json.loads(line))["time"] >= since:
                    reasons |= dict.fromkeys(event["ids"], event["reason"])
    cleared = {key for key, reason in reasons.items() if reason in _HOUSEKEEPING}
    return cleared, {key for key, reason in reasons.items() if reason == "delete"}


def _days(value: object) -> float:
    with suppress_and_log(ValueError):
        if math.isfinite(days := float(str(value))):
            return days
    return _DEFAULT_DAYS
