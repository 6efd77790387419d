"""Moved to `agent/earlier_turns.py`."""

from hermes_tui.agent.earlier_turns import *  # noqa: F403
