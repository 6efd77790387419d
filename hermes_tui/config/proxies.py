"""Moved to `config/endpoints.py`."""

from hermes_tui.config.endpoints import *  # noqa: F403
