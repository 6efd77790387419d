"""Moved to `agent/input_ids.py`."""

from hermes_tui.agent.input_ids import *  # noqa: F403
