"""Moved to `agent/quoting.py`."""

from hermes_tui.agent.quoting import *  # noqa: F403
