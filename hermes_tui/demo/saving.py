"""Moved to `demo/sample.py`."""

from hermes_tui.demo.sample import *  # noqa: F403
