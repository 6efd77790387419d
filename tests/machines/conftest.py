import os
import sys
import time
from contextlib import contextmanager

import pytest

from tests.support.history import History

_FOLDERS = ("XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "LOCALAPPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA")


class Machine:
    """Another user's folders, with a Hermes home."""

    def __init__(self, root):
        self.root = root
        self.variables = {name: str(root / "local" / name[:8].lower()) for name in _FOLDERS}
        self.variables |= {"HOME": str(root), "USERPROFILE": str(root), "HERMES_HOME": str(root / "hermes")}
        self.history = History(root / "hermes")
        self.history.clock = time.time() - 100_000  # So that what goes is deleted, and not pruned.

    @contextmanager
    def entered(self):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.variables.items():
                patch.setenv(name, value)
            yield

    def install(self, path, before=""):
        """Writes the program as it is installed there."""
        exports = "".join(f"export {name}='{value}'\n" for name, value in self.variables.items())
        source = f"PYTHONPATH='{os.path.dirname(os.path.dirname(os.path.dirname(__file__)))}'"
        return script(path, f"{exports}{before}\n{source} exec '{sys.executable}' -m hermes_tui \"$@\"")


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


@pytest.fixture
def far(tmp_path):
    machine = Machine(tmp_path / "far")
    for name in ("a", "b", "c"):
        machine.history.session(name, f"what of {name}-walrus?", f"{name}!", title=name.upper(), input_tokens=10)
    yield machine
    machine.history.close()
