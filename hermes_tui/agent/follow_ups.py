"""Moved to `agent/request.py`."""

from hermes_tui.agent.request import *  # noqa: F403
