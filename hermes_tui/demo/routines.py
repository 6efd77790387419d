"""Moved to `demo/scripts.py`."""

from hermes_tui.demo.scripts import *  # noqa: F403
