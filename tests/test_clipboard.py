import os
import sys

import pytest

from hermes_tui.system.desktop import copy_to_system

WORKING = 'case "$*" in *-o) cat copied;; *) cat > copied;; esac'


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for an X11 tool")
@pytest.mark.parametrize("status", [0, 1])
def test_a_copy_succeeds_only_if_the_tool_does(tmp_path, monkeypatch, capfd, status):
    (tool := tmp_path / "xclip").write_text("#!/bin/sh\n" + ("echo no display >&2; exit 1" if status else WORKING))
    tool.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DISPLAY", ":unused")
    assert copy_to_system("发票\r\n") == (status == 0)
    assert status or (tmp_path / "work" / "copied").read_bytes() == "发票\r\n".encode()
    assert capfd.readouterr().err == ""
