"""The quick commands stay quick by what they do not import."""

import subprocess

import platformdirs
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


@pytest.mark.parametrize("variables_set", [True, False])
def test_the_short_cut_around_platformdirs_gives_its_folders(monkeypatch, variables_set):
    for kind in () if variables_set else ("DATA", "CACHE", "CONFIG"):
        monkeypatch.delenv(f"XDG_{kind}_HOME")
    theirs = platformdirs.PlatformDirs(folders.APP, appauthor=False)
    assert folders.data_folder() == theirs.user_data_path
    assert folders.cache_folder() == theirs.user_cache_path
    assert folders.settings_file().parent == theirs.user_config_path
