"""Moved to `agent/builtin/storing.py`."""

from hermes_tui.agent.builtin.storing import *  # noqa: F403
