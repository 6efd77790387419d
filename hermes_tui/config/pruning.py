"""What a profile's config.yaml says about Hermes' pruning."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from hermes_tui.config.files import read_config_text
from hermes_tui.errors import UserError
from hermes_tui.system.log import tolerating

_DEFAULT_DAYS = 90.0


class PruningSettings(NamedTuple):
    auto_prune: bool | None = None
    """None where the file leaves it to the release's default."""
    retention_days: float = _DEFAULT_DAYS


def pruning_settings(folder: Path) -> PruningSettings:
    """Hermes, too, goes by its defaults where it cannot read the file."""
    with tolerating(UserError):
        if re.search("auto_prune|retention_days", read_config_text(folder / "config.yaml")):
            from hermes_tui.config.environment import read_config  # YAML is a third of `list`'s time.

            if isinstance(section := read_config(folder).get("sessions"), dict):
                switch = bool(section["auto_prune"]) if "auto_prune" in section else None
                return PruningSettings(switch, _days(section.get("retention_days")))
    return PruningSettings()


def _days(value: object) -> float:
    with tolerating(ValueError):
        if math.isfinite(days := float(str(value))):
            return days
    return _DEFAULT_DAYS
