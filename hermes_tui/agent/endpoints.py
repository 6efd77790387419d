"""Moved to `agent/providers.py`."""

from hermes_tui.agent.providers import *  # noqa: F403
