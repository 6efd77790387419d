"""Moved to `agent/inspection.py`."""

from hermes_tui.agent.inspection import *  # noqa: F403
