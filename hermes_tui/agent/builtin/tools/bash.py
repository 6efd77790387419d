"""Moved to `agent/builtin/tools/terminal.py`."""

from hermes_tui.agent.builtin.tools.terminal import *  # noqa: F403
