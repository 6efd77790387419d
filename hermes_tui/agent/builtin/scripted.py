"""Moved to `agent/builtin/demo_model.py`."""

from hermes_tui.agent.builtin.demo_model import *  # noqa: F403
