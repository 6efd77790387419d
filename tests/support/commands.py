"""Running the command line, in this process or as a real one."""

import io
import json
import re
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from hermes_tui.cli.main import main
from hermes_tui.system.processes import helper_command

PROGRAM = helper_command("hermes_tui.cli.main", "run")


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def cli(*arguments, first_run=False):
    """Only with `first_run` does `err` hold the line that announces keeping."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    said = err.getvalue() if first_run else re.sub(r"(?m)^Keeping is on: .*\n", "", err.getvalue())
    done = Done(status, out.getvalue(), said)
    assert "unexpected error" not in done.err, _crash_log(done.err)
    return done


def _crash_log(message):
    with open(message.rpartition("The log is in ")[2].strip(), encoding="utf-8") as log:
        return log.read()
