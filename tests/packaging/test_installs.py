"""Every documented way to install gives a complete program that runs away from the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.search.test_meaning import endpoint  # noqa: F401

pytestmark = pytest.mark.packaging

PROJECT = Path(__file__).resolve().parents[2]
# Taken before the user's folders are redirected: the installers need their settings and caches.
INSTALLER_VARIABLES = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
TOOLS_FIRST = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])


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


def built(kind, source, target):
    tool("uv", "build", f"--{kind}", "--python", sys.executable, "--out-dir", target / "dist", source)
    (file,) = (target / "dist").glob("hermes_tui-*")
    return file


def folders_for(target):
    """For uv and pipx, which then leave the program in `target/bin`."""
    folders = {"UV_TOOL_DIR": "tools", "UV_TOOL_BIN_DIR": "bin", "PIPX_HOME": "pipx", "PIPX_BIN_DIR": "bin"}
    return {name: target / folder for name, folder in (folders | {"PIPX_MAN_DIR": "man"}).items()}


def install(installer, requirement, target):
    if installer == "pip":
        tool("uv", "venv", "--seed", "--python", sys.executable, target / "venv")
        run(target / "venv" / "bin" / "pip", "install", "--no-compile", requirement)
        (target / "bin").symlink_to(target / "venv" / "bin")
    else:
        command = ("uv", "tool") if installer == "uv" else ("pipx",)
        tool(*command, "install", "--python", sys.executable, requirement, **folders_for(target))


def files_in(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}


def answer_over_mcp(program):
    """Returns the server's first answer, and what it complained of."""
    greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([program, "--demo", "mcp"], text=True, **pipes) as server:
        print(request, file=server.stdin, flush=True)
        return server.stdout.readline(), server.communicate(timeout=60)[1]


def complaint_of_recall(program):
    done = subprocess.run([program, "--demo", "recall", "invoices"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout, done.stderr
    return done.stderr


# pip is several times slower than the others, so it installs once.
@pytest.mark.usefixtures("endpoint")
@pytest.mark.parametrize(
    ("installer", "form", "extras"),
    [
        ("pip", "wheel", ""),
        ("uv", "git", ""),
        ("pipx", "sdist", ""),
        ("uv", "wheel", "[all]"),
        ("pipx", "git", "[all]"),
    ],
)
def test_it_is_whole_or_says_how_to_complete_it(installer, form, extras, source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("E_KEY", "for-the-endpoint")
    target = tmp_path / "installed"
    program = target / "bin" / "hermes-tui"
    url = f"git+{source.as_uri()}" if form == "git" else built(form, source, target).as_uri()
    install(installer, f"hermes-tui{extras} @ {url}", target)

    listed = subprocess.run([program, "--demo", "list", "--json"], capture_output=True)
    assert listed.returncode == 0, listed.stderr
    assert any("发票" in (each["title"] or "") for each in json.loads(listed.stdout))

    (package,) = {path.resolve() for path in target.rglob("site-packages/hermes_tui")}
    assert files_in(package) == files_in(source / "hermes_tui")
    assert {path.suffix for path in files_in(package)} >= {".tcss", ".css", ".mo", ".toml", ".txt"}
    python = package.parents[3] / "bin" / "python"
    subprocess.run([python, "-c", "import hermes_tui.ui.app"], check=True)

    if not extras:
        for complaint in (answer_over_mcp(program)[1], complaint_of_recall(program)):
            (advice,) = re.findall("To add it, run: (.*)", complaint)
            run(*shlex.split(advice), PATH=TOOLS_FIRST, PIP_COMPILE=0, **folders_for(target))
    assert "serverInfo" in json.loads(answer_over_mcp(program)[0])["result"]
    assert "extra" not in complaint_of_recall(program)
    subprocess.run([python, "-c", "import hermes_tui.api.meaning"], check=True)
    shutil.rmtree(target)
