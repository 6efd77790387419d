"""Has hermes-tui copy this profile's history: before Hermes prunes at its start, and after each turn.

`hermes-tui setup` copies this file into the profile, where it runs in Hermes' Python. `--remove` takes it away.
Nothing here may raise, or make a turn wait.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress  # noqa: TID251 (Hermes' Python does not have our package)
from importlib import import_module
from pathlib import Path
from typing import Any

_START_SECONDS = 8  # Hermes gives up on a plugin after ten.
_PRUNE_WAITS_SECONDS = 30
_AFTER_A_PAUSE = "import subprocess, sys, time; time.sleep(3); subprocess.call(sys.argv[1:])"
_LONGEST_LOG_BYTES = 4_000_000


class _Keeper:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._lock = threading.Lock()
        self._running = 0
        self._is_wanted = False
        self._closed_at = -1.0

    def start(self, *runner: str) -> threading.Thread | None:
        """Start a copy, and give the thread that waits for it."""
        with suppress(Exception):
            if not (self._home / "state.db").exists():
                return None
            launch = json.loads(Path(__file__).with_name("launch.json").read_bytes())
            # Hermes' PYTHONPATH is not for hermes-tui's Python, and its HOME may be the profile's own.
            variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
            process = subprocess.Popen(
                [*runner, *launch["program"], "--db", str(self._home), "keep", "--auto"],
                env=variables | launch["variables"] | {"HERMES_HOME": str(self._home)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=self._home.anchor,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            with self._lock:
                self._running, self._is_wanted = self._running + 1, False
            (waiter := threading.Thread(target=self._wait_for, args=[process], daemon=True)).start()
            return waiter
        return None

    def _wait_for(self, process: "subprocess.Popen[bytes]") -> None:
        process.wait()
        with self._lock:
            self._running -= 1
        self.catch_up()

    def catch_up(self) -> None:
        if self._is_wanted:
            self.start()

    def after_turn(self, **_event: object) -> None:
        """All the turns that end during one copy share the next."""
        with self._lock:
            is_busy = self._is_wanted = self._running > 0
        if not is_busy:
            self.start()

    def at_close(self, **_event: object) -> None:
        """Hermes stores a title and the session's end after this, and may then be gone. Sessions close in bursts."""
        if time.monotonic() - self._closed_at > 1:
            self._closed_at = time.monotonic()
            self.start(sys.executable, "-I", "-c", _AFTER_A_PAUSE)

    def note_deletion(
        self, session_id: object = "", reason: object = "", deleted_ids: Any = (), **_rest: object
    ) -> None:
        with suppress(Exception):
            path = Path(__file__).with_name("deletions.jsonl")
            ids = [str(each) for each in (session_id, *(deleted_ids or ())) if each]
            is_long = path.exists() and path.stat().st_size > _LONGEST_LOG_BYTES
            with open(path, "w" if is_long else "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as log:
                log.write(json.dumps({"time": time.time(), "reason": str(reason), "ids": ids}) + "\n")
        self.after_turn()


def _hold_the_prune(copy: threading.Thread) -> None:
    """Hermes 0.22 loads plugins in a thread while its start goes on, so waiting in `register` holds nothing up."""
    with suppress(Exception):
        database = import_module("hermes_state").SessionDB
        prune, deadline = database.maybe_auto_prune_and_vacuum, time.monotonic() + _PRUNE_WAITS_SECONDS

        def after_the_copy(*arguments: object, **keywords: object) -> object:
            copy.join(max(0, deadline - time.monotonic()))
            return prune(*arguments, **keywords)

        database.maybe_auto_prune_and_vacuum = after_the_copy


def register(ctx: Any) -> None:
    with suppress(Exception):
        keeper = _Keeper(Path(import_module("hermes_constants").get_hermes_home()).absolute())
        ctx.register_hook("on_session_end", keeper.after_turn)
        ctx.register_hook("on_session_finalize", keeper.at_close)
        # A Hermes that lacks the hook would warn of it at every start.
        if "on_session_delete" in getattr(sys.modules.get("hermes_cli.plugins"), "VALID_HOOKS", ["on_session_delete"]):
            ctx.register_hook("on_session_delete", keeper.note_deletion)
        atexit.register(keeper.catch_up)
        if waiter := keeper.start():
            _hold_the_prune(waiter)
            waiter.join(_START_SECONDS)
