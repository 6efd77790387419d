"""Every documented way to install gives a complete program that runs away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging

PROJECT = Path(__file__).resolve().parents[2]
# Taken before the user's folders are redirected: the installers need their settings and caches.
INSTALLER_VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, **variables):
    done = subprocess.run(
        list(map(str, command)),
        env=INSTALLER_VARIABLES | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tool(module, *arguments, **variables):
    return run(sys.executable, "-m", module, *arguments, **variables)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree without its ignored files, as a repository of its own."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "-C", PROJECT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (PROJECT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, copy / name)
    git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-verify", "--no-gpg-sign", "-m", "Snapshot")
    return copy


def with_pip(requirement, target):
    tool("venv", "--without-pip", target)
    tool("pip", "--python", target / "bin" / "python", "install", "--no-compile", requirement)


def built(kind, source, target):
    tool("uv", "build", f"--{kind}", "--python", sys.executable, "--out-dir", target / "dist", source)
    (file,) = (target / "dist").glob("hermes_tui-*")
    return file


def install(way, source, target):
    """Leaves the program in `target/bin`."""
    if way == "uv":
        folders = {"UV_TOOL_DIR": target / "tools", "UV_TOOL_BIN_DIR": target / "bin"}
        tool("uv", "tool", "install", "--python", sys.executable, source, **folders)
    elif way == "pipx":
        folders = {"PIPX_HOME": target / "pipx", "PIPX_BIN_DIR": target / "bin", "PIPX_MAN_DIR": target / "man"}
        tool("pipx", "install", source, **folders)
    else:
        with_pip(f"git+{source.as_uri()}" if way == "git" else built(way, source, target), target)


def files_in(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}


@pytest.mark.parametrize("way", ["wheel", "sdist", "git", "uv", "pipx"])
def test_the_installed_program_runs_the_demo_and_has_its_data_files(way, source, tmp_path):
    target = tmp_path / "installed"
    install(way, source, target)

    listed = subprocess.run([target / "bin" / "hermes-tui", "--demo", "list", "--json"], capture_output=True)
    assert listed.returncode == 0, listed.stderr
    assert "发票" in json.loads(listed.stdout)[0]["title"]

    (package,) = {path.resolve() for path in target.rglob("site-packages/hermes_tui")}
    subprocess.run([package.parents[3] / "bin" / "python", "-c", "import hermes_tui.ui.app"], check=True)
    assert files_in(package) == files_in(source / "hermes_tui")
    assert {path.suffix for path in files_in(package)} >= {".tcss", ".css", ".mo", ".toml", ".txt"}
    shutil.rmtree(target)
