import subprocess

import pytest

from tests.support.commands import PROGRAM

resource = pytest.importorskip("resource")


def with_no_room(*arguments):
    """No file can grow, as on a full disk."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    return subprocess.run([*PROGRAM, *arguments], capture_output=True, text=True, preexec_fn=limit, check=False)


def test_a_full_disk_costs_neither_reading_nor_history(history, server):
    history.session("a", "a walnut", "yes")
    server.configure(history.home)
    history.close()
    before = history.path.read_bytes()
    for arguments in (["list"], ["search", "walnut"], ["show", "a"]):
        done = with_no_room(*arguments)
        assert done.returncode == 0 and "a walnut" in done.stdout, done.stderr
    for arguments in (["send", "a", "more"], ["export", "a"]):
        done = with_no_room(*arguments)
        assert done.returncode == 1 and done.stderr.startswith("hermes-tui: ") and "Traceback" not in done.stderr
    assert history.path.read_bytes() == before and not server.requests
