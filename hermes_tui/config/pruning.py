"""What a profile's config.yaml says about Hermes' pruning."""

import math
import os
from pathlib import Path
from typing import NamedTuple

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
        from hermes_tui.config.environment import effective_config, effective_dotenv, expand

        if isinstance(section := effective_config(folder).get("sessions"), dict):
            variables = {**os.environ, **effective_dotenv(folder)}
            switch = bool(section["auto_prune"]) if "auto_prune" in section else None
            return PruningSettings(switch, _days(expand(str(section.get("retention_days")), variables)))
    return PruningSettings()


def _days(value: object) -> float:
    with tolerating(ValueError):
        if math.isfinite(days := float(str(value))):
            return days
    return _DEFAULT_DAYS
