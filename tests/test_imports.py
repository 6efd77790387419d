"""The quick commands stay quick by what they do not import."""

import subprocess
import sys
from pathlib import Path

import pytest

from hermes_tui.system import folders
from tests.support.commands import PROGRAM

HEAVY = {"textual", "openai", "anthropic", "dataclasses", "asyncio", "yaml", "markdown_it", "pygments", "subprocess"}


@pytest.mark.parametrize("arguments", [["list"], ["list", "--json"], ["search", "发票"], ["--help"]], ids=" ".join)
def test_quick_commands_load_nothing_heavy(history, arguments):
    history.session("s", "上个月的发票", title="报销")
    done = subprocess.run([PROGRAM[0], "-X", "importtime", *PROGRAM[1:], *arguments], capture_output=True, check=True)
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.decode().splitlines()}
    assert "hermes_tui" in loaded
    assert not loaded & HEAVY


def test_the_first_frame_does_without_the_agent_the_writers_and_the_drawing_of_messages():
    command = [sys.executable, "-c", "import sys, hermes_tui.ui.app; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, text=True).split())
    later = ["agent", "export", "sync", "readers.hermes", "ui.transcript.markdown"]
    assert "hermes_tui.ui.panes.reader.pane" in loaded
    assert not loaded & {f"hermes_tui.{name}" for name in later}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
@pytest.mark.parametrize("value", [None, "", "/elsewhere"])
def test_the_released_folders_have_not_moved(monkeypatch, user_folders, value):
    for kind in ("DATA", "CACHE", "CONFIG"):
        monkeypatch.delenv(f"XDG_{kind}_HOME") if value is None else monkeypatch.setenv(f"XDG_{kind}_HOME", value)
    bases = [Path(value or user_folders / base) for base in (".local/share", ".cache", ".config")]
    found = [folders.data_folder(), folders.cache_folder(), folders.settings_file().parent]
    assert found == [base / "hermes-tui" for base in bases]
