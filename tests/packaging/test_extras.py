"""What is said when an extra is missing. `test_installs.py` runs the commands."""

import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from hermes_tui.errors import UserError
from hermes_tui.system import extras
from tests.support.platforms import WINDOWS


def test_the_advice_names_what_each_extra_declares():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = project["optional-dependencies"]
    assert declared["all"] == [f"hermes-tui[{','.join(sorted(extras.EXTRAS))}]"]
    assert all(declared[extra] == [*modules.values()] for extra, modules in extras.EXTRAS.items())


@pytest.mark.skipif(WINDOWS, reason="quoted for a POSIX shell")
@pytest.mark.parametrize(
    ("file", "has_pip", "installer"),
    [
        ("pipx_metadata.json", True, ["pipx", "inject", "work"]),
        ("other", True, ["/my tools/python", "-m", "pip", "install"]),
        ("pyvenv.cfg", False, ["uv", "pip", "install", "--python", "/my tools/python"]),
        ("other", False, ["pip", "--python", "/my tools/python", "install"]),
    ],
)
def test_the_advice_fits_the_environment(file, has_pip, installer, monkeypatch):
    Path(file).write_text("home = /usr/bin\nuv = 0.9.0\n")
    with monkeypatch.context() as patch, pytest.raises(UserError) as refusal:
        patch.setattr(sys, "prefix", str(Path.cwd()))
        patch.setattr(sys, "executable", "/my tools/python")
        patch.setattr(extras, "find_spec", lambda name: name == "pip" and has_pip)
        extras.require_extra("mcp")
    assert shlex.split(str(refusal.value).partition("run: ")[2]) == [*installer, "mcp>=2.4,<3"]
