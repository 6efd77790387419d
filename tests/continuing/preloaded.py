"""Importing this does the slow part of a first `send`, once for all the processes that are then forked."""

import importlib

from hermes_tui.agent.builtin.wire.client import Client
from hermes_tui.config.endpoints import Provider
from hermes_tui.config.models import listed_context_window

for module in ("hermes_tui.cli.commands.send", "yaml"):
    importlib.import_module(module)
Client(Provider("custom", "model", "http://127.0.0.1/v1"))
listed_context_window("model", "custom", "http://127.0.0.1/v1")
