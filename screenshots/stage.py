"""The real app on the demo, in a terminal of its own and with a home folder that is thrown away."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.commands import PROGRAM
from tests.support.terminal import Terminal

FOLDER = Path(__file__).parent
ESCAPE, ENTER, DOWN = "\x1b", "\r", "\x1b[B"
_IDLE_SHARE = 0.1


def parser_for(description, size):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", default=size, type=lambda text: tuple(map(int, text.split("x"))))
    parser.add_argument("--theme", default="tokyo-night")
    parser.add_argument("--language", default="en")
    return parser


def come_to_rest(terminal):
    """Until the app neither draws nor works, however busy the machine is."""
    app, deadline = psutil.Process(terminal.process.pid), time.monotonic() + 60
    while time.monotonic() < deadline:
        before, drawn = sum(app.cpu_times()[:2]), terminal.read(0.3)
        terminal.settle(0.05)
        busy = sum(app.cpu_times()[:2]) - before > 0.3 * _IDLE_SHARE or app.children()
        if terminal.process.poll() is not None:
            raise SystemExit("The app has ended.")
        if not (drawn or busy):
            break
    terminal.text()


def press(terminal, *keys):
    """With pauses, or Esc and the next key would be read as one."""
    for key in keys:
        terminal.send(key)
        terminal.settle(0.15)


@contextmanager
def running_app(options, *, on_demo=True):
    with tempfile.TemporaryDirectory(prefix="demo") as home:
        environment = {"HOME": home, "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "PYTHONPATH": str(FOLDER.parent)}
        # It is always afternoon, so that today has its conversations.
        environment["TZ"] = f"DEMO{time.gmtime().tm_hour - 15:+}"
        environment["XDG_CONFIG_HOME"] = home
        settings = Path(home, "hermes-tui", "settings.toml")
        settings.parent.mkdir()
        settings.write_text(f'theme = "{options.theme}"\nlanguage = "{options.language}"\n')
        command = [*PROGRAM, "--demo"] if on_demo else PROGRAM
        if on_demo:
            subprocess.run([*command, "index"], env=environment, cwd=home, check=True, capture_output=True)
        with Terminal(command, size=options.size, environment=environment, folder=home) as terminal:
            terminal.wait_for("╭", 30)
            come_to_rest(terminal)
            try:
                yield terminal
            finally:
                for report in Path(home).rglob("error-*.log"):
                    print(report.read_text(), file=sys.stderr)
