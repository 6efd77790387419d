import os
import sys

import pytest

_CRONTAB = """#!/bin/sh
table="$(dirname "$0")/table"
case "$1" in
-l) [ -e "$table.broken" ] && { echo "you are not allowed" >&2; exit 1; }
    [ -e "$table" ] || { echo "no crontab for you" >&2; exit 1; }; cat "$table";;
-r) rm "$table";;
-) cat > "$table";;
esac
"""
_SYSTEMCTL = """#!/bin/sh
here="$(dirname "$0")"
[ -e "$here/systemd" ] || exit 1
case "$2" in
enable) touch "$here/active";;
disable) rm "$here/active";;
is-active) [ -e "$here/active" ];;
esac
"""


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch, user_folders):
    """Stand-ins for crontab and systemctl, so that no test here reaches the user's own."""
    if sys.platform == "win32":
        pytest.skip("Windows has neither cron nor systemd")
    (folder := tmp_path / "system").mkdir()
    for name, script in (("crontab", _CRONTAB), ("systemctl", _SYSTEMCTL)):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder
