"""Moved to `agent/confirmations.py`."""

from hermes_tui.agent.confirmations import *  # noqa: F403
