"""Moved to `agent/builtin/loop.py`."""

from hermes_tui.agent.builtin.loop import *  # noqa: F403
