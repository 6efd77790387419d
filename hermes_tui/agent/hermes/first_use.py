"""Moved to `agent/hermes/gateway.py`."""

from hermes_tui.agent.hermes.gateway import *  # noqa: F403
