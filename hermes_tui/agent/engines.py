"""Moved to `agent/sending.py`."""

from hermes_tui.agent.sending import *  # noqa: F403
