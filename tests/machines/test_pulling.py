"""`keep pull`, through a stand-in for ssh and through a real sshd on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing

import pytest

from hermes_tui.readers.hermes import inputs
from hermes_tui.system.folders import cache_folder
from tests.app.driver import running
from tests.keeping.hermes import keep, prune, replace, status
from tests.machines.conftest import script
from tests.machines.test_backups import backed_up, found_in, opened
from tests.support.commands import cli
from tests.support.history import History
from tests.support.platforms import WINDOWS
from tests.support.waiting import pauses

pytestmark = pytest.mark.skipif(WINDOWS, reason="the other machine is a shell script")


@pytest.fixture
def ssh(far, tmp_path, monkeypatch):
    """Runs the command in a shell, as sshd does, with a login script that prints. Returns the log of its arguments."""
    log = tmp_path / "ssh.log"
    far.install(far.root / ".local/bin/hermes-tui")
    skip = 'while [ "${1#-}" != "$1" ]; do [ "$1" = -o ] && shift; shift; done; shift'
    script(
        tmp_path / "bin/ssh",
        f'echo "$*" >> {log}\n{skip}\necho Welcome\nHOME={far.root} PATH=/none exec /bin/sh -c "$*"',
    )
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return log


def profiles():
    return {each["name"] for each in cli("profiles", "--json").json}


def test_only_what_is_new_comes_and_nothing_is_erased(far, ssh):
    with far.entered(), opened() as archive:
        archive.notes.set_marks("tag", [("a", "one", True), ("a", "two", True)])
    assert "3 new, 0 known" in keep("pull", "me@Server").err
    assert (profiles(), found_in("default@server")["a"]["tags"]) == ({"default@server"}, ["one", "two"])
    first = status("-p", "default@server")["last_run"]
    assert "0 new, 0 known" in keep("pull", "me@Server").err
    assert status("-p", "default@server")["last_run"] > first
    assert "Deleted by" not in keep("status", "-p", "default@server").out and "state.db" not in cli("profiles").out
    far.history.message("a", "user", "more")
    prune(far.history, "b", "c")
    with far.entered(), opened() as archive:
        archive.notes.set_marks("tag", [("a", "one", False)])
        keep("forget", "c", "--yes")
    assert "Messages added: 1" in keep("pull", "me@Server").err
    assert {key: each["tags"] for key, each in found_in("default@server").items()} == {"a": ["two"]}
    assert set(found_in("default@server", "is:deleted")) == {"b", "c"}
    assert cli("show", "c", "--json", "-p", "default@server").json["messages"][1]["text"] == "c!"
    assert len(ssh.read_text().splitlines()) == 4  # Where the program is has to be found out only once.
    assert "Give --as" in cli("keep", "pull", "other@server").err
    assert not [*(cache_folder() / "unpacked").iterdir()]


@pytest.mark.thorough
def test_profiles_are_followed_when_renumbered_renamed_or_forgotten(far, ssh):
    folder = far.history.home / "profiles"
    with closing(History(folder / "work")) as work:
        work.session("w", "work")
    with far.entered():
        keep("import", backed_up(far), "--as", "third")
    keep("pull", "far")
    assert profiles() == {"default@far", "work@far"}
    (folder / "work").rename(folder / "job")
    replace(far.history)
    far.history.session("d", "anew")
    keep("pull", "far")
    assert profiles() == {"default@far", "job@far"}
    for key in "abcd":
        with far.entered():
            there = cli("show", key, "--json").json["messages"]
        assert cli("show", key, "--json", "-p", "default@far").json["messages"] == there
    shutil.rmtree(folder / "job")
    with far.entered():
        keep("forget", "--everything", "--yes", "-p", "job")
    keep("pull", "far")
    assert (found_in("job@far"), set(found_in("job@far", "is:deleted"))) == ({}, {"w"})


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ("exit 127", "--command"),
        ("echo \"invalid choice: 'serve'\" >&2; exit 2", "too old"),
        ("printf 'Permission denied\\033[2J' >&2; exit 255", "Permission denied"),
        ("printf '\\211hermes-tui backup\\r\\n\\032\\n\\0\\0\\0\\7cut'", "far: It is damaged"),
        ("printf %020000d 0", "too much data"),
    ],
)
def test_a_pull_that_fails_says_why_and_files_nothing(ssh, tmp_path, monkeypatch, program, said):
    monkeypatch.setattr(inputs, "MOST_UNPACKED_BYTES", 10_000)
    done = cli("keep", "pull", "far", "--command", script(tmp_path / "odd name; $(x)", program))
    assert (done.status, said in done.err, "\x1b" in done.err, profiles()) == (1, True, False, set()), done.err


def test_a_host_is_never_an_option(ssh):
    assert (cli("keep", "pull", "--", "-oBatchMode=yes").status, ssh.exists()) == (2, False)


async def test_the_app_pulls_on_a_key_and_asks_no_password(far, ssh, history):
    history.session("here", "local")
    keep("pull", "far", "--command", far.root / ".local/bin/hermes-tui")
    far.history.session("d", "brand new")
    async with running(history.home) as driver:
        await driver.see("local")
        await driver.press("*")
        await driver.until(lambda: "a" in driver.listed())
        assert len(ssh.read_text().splitlines()) == 1
        await driver.press("M")
        await driver.until(lambda: "d" in driver.listed())
    assert ["BatchMode=yes" in line for line in ssh.read_text().splitlines()] == [False, True]


@pytest.mark.interop
def test_through_a_real_sshd(far, tmp_path, monkeypatch):
    sshd, client = shutil.which("sshd", path="/usr/sbin:/usr/bin"), shutil.which("ssh")
    if not (sshd and client):
        pytest.skip("OpenSSH is not installed")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / f"{name}_key"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host_key.pub').read_text()}")
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host_key\nAuthorizedKeysFile {tmp_path}/user_key.pub\n"
        f"PidFile {tmp_path}/pid\nStrictModes no\nPasswordAuthentication no\n"
        "KbdInteractiveAuthentication no\nUsePAM no\n"
    )
    (tmp_path / "ssh_config").write_text(
        f"Host server\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {tmp_path}/user_key\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {tmp_path}/known\n"
        "RequestTTY force\nBatchMode yes\n"
    )
    # ssh finds the user's configuration through the password file, and not through HOME.
    script(tmp_path / "bin/ssh", f'exec {client} -F {tmp_path}/ssh_config "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    with subprocess.Popen([sshd, "-D", "-f", tmp_path / "sshd_config"]) as server:
        try:
            for pause in pauses():
                if (tmp_path / "pid").exists() or server.poll() is not None:
                    break
                time.sleep(pause)
            assert "3 new" in keep("pull", "server", "--command", far.install(far.root / "my bin/hermes-tui")).err
            assert "0 new, 0 known" in keep("pull", "server").err
            far.history.session("d", "新的")
            prune(far.history, "b")
            assert "1 new" in keep("pull", "server").err
        finally:
            server.terminate()
    assert (set(found_in("default@server")), set(found_in("default@server", "is:deleted"))) == ({*"acd"}, {"b"})
    done = cli("keep", "pull", "server")
    assert (done.status, "Connection refused" in done.err) == (1, True)
