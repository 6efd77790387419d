"""A program in a real pseudo-terminal, with what it draws kept on an emulated screen. POSIX only."""

import os
import select
import signal
import struct
import subprocess
import time

import pyte


class Terminal:
    def __init__(self, command, *, size=(120, 40), environment=None, folder=None):
        self._master, self.slave = os.openpty()
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self.output = b""
        self._fed = 0
        self._set_size(*size)
        variables = {**(environment or os.environ), "TERM": "xterm-256color", "COLORTERM": "truecolor"}
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            env={name: value for name, value in variables.items() if name not in ("COLUMNS", "LINES")},
            cwd=folder,
            start_new_session=True,
        )

    def _set_size(self, columns, lines):
        import fcntl
        import termios

        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))

    def resize(self, columns, lines):
        self.text()
        self.screen.resize(lines, columns)
        self._set_size(columns, lines)
        self.process.send_signal(signal.SIGWINCH)

    def send(self, keys):
        os.write(self._master, keys.encode())

    def read(self, seconds):
        """Whether anything arrived in that time."""
        if not select.select([self._master], [], [], seconds)[0]:
            return False
        self.output += os.read(self._master, 1 << 20)
        return True

    def settle(self, quiet=0.2):
        while self.read(quiet):
            pass

    def text(self):
        self._stream.feed(self.output[self._fed :])
        self._fed = len(self.output)
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))
        return "\n".join("".join(row[x].data for x in range(self.screen.columns)) for row in rows)

    def wait_for(self, text, seconds=90):
        deadline = time.monotonic() + seconds
        while text not in self.text():
            assert time.monotonic() < deadline, f"{text!r} never appeared:\n{self.text()}"
            self.read(0.05)

    def wait_for_exit(self, seconds=90):
        deadline = time.monotonic() + seconds
        while self.read(0.05) or self.process.poll() is None:
            assert time.monotonic() < deadline, f"the program did not end:\n{self.text()}"
        return self.process.returncode

    @property
    def restored(self):
        """Whether echo and line editing are on, and the alternate screen has been left."""
        import termios

        wanted = termios.ECHO | termios.ICANON
        left = self.output.rfind(b"\x1b[?1049l") >= self.output.rfind(b"\x1b[?1049h")
        return left and termios.tcgetattr(self.slave)[3] & wanted == wanted

    def hang_up(self):
        """As when the window is closed: the terminal goes away, and the signal follows."""
        os.close(self._master)
        self._master = os.open(os.devnull, os.O_RDONLY)
        self.process.send_signal(signal.SIGHUP)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self._master)
        os.close(self.slave)
