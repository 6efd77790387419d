"""Runs Hermes' `tui_gateway` as a child process, and talks to it: JSON-RPC 2.0, one object per line."""

import asyncio
import itertools
import json
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from hermes_tui.agent.hermes.locate import HermesUnavailable, gateway_command
from hermes_tui.agent.request import working_folder
from hermes_tui.config.files import SECRET_NAME, secrets_of, table
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import AgentSettings
from hermes_tui.errors import UserError
from hermes_tui.secrets.masker import Masker
from hermes_tui.system.log import note, suppress_and_log
from hermes_tui.system.processes import descendants, kill_families, kill_orphans, marking_variable
from hermes_tui.system.running import APART, ProcessGroup
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

if TYPE_CHECKING:
    from psutil import Process


Payload = dict[str, Any]
T = TypeVar("T")
METHOD_NOT_FOUND = -32601
_SESSION_BUSY = 4009
_BUSY_TRIES = 50
# The first makes tool events appear. Without the others, some sessions run dangerous commands unasked.
_VARIABLES = {
    "HERMES_TUI_TOOL_PROGRESS": "all",
    "HERMES_GATEWAY_SESSION": "1",
    "HERMES_EXEC_ASK": "1",
    "HERMES_INTERACTIVE": "1",
}
_LONGEST_LINE = 2**30
_START_SECONDS = 60
_EXIT_SECONDS = 5
_POLL_SECONDS = 0.25
_EVENT_DELAY_SECONDS = 0.1
_STDERR_LINES = 6


class RpcError(UserError):
    def __init__(self, code: object, reason: str) -> None:
        super().__init__(_("Hermes refused: {reason}").format(reason=reason))
        self.code = code


class Incoming(NamedTuple):
    """An event, or a request from the server if it has a `request_id`."""

    kind: str
    payload: Payload
    session: object = None
    request_id: object = None


def _incoming(message: Payload) -> Incoming:
    params = table(message.get("params"))
    if "id" in message:
        return Incoming(str(message["method"]), params, params.get("session_id"), message["id"])
    return Incoming(str(params.get("type")), table(params.get("payload")), params.get("session_id"))


class Gateway:
    """The connection to one Hermes process. `mark` is the variable by which its descendants are known."""

    def __init__(self, process: asyncio.subprocess.Process, home: Path, timeout: float, mark: str) -> None:
        self._mark = mark
        self._process = process
        self._group = ProcessGroup(process.pid, ends_with_us=False)  # It saves and leaves when its input ends.
        self._home = home
        self.timeout = timeout
        self._ids = itertools.count(1)
        self._replies: dict[object, asyncio.Future[Payload | None]] = {}
        self._posted: dict[object, str] = {}
        self._stderr: deque[str] = deque(maxlen=_STDERR_LINES)
        self._inbox: asyncio.Queue[Incoming | None] = asyncio.Queue()
        self._put_back: Incoming | None = None
        self._descendants: set[Process] = set()
        self._closed = False
        self.alive = True
        self._readers = [asyncio.ensure_future(self._read_messages()), asyncio.ensure_future(self._drain_stderr())]

    async def wait_until_ready(self) -> None:
        try:
            async with asyncio.timeout(min(_START_SECONDS, self.timeout)):
                while (message := await self.receive()) is None or message.kind != "gateway.ready":
                    pass
        except TimeoutError:
            raise await self.failure(hung=True) from None
        with suppress_and_log(RpcError):  # Releases up to 0.19 do not know it.
            await self.call("client.capabilities", server_requests=True)

    async def _read_messages(self) -> None:
        try:
            while self._process.stdout and (line := await self._process.stdout.readline()):
                with suppress_and_log(ValueError):  # Plugins may print to the same stream.
                    self._route(table(json.loads(line)))
        finally:
            self.alive = False
            self._inbox.put_nowait(None)
            for waiting in self._replies.values():
                if not waiting.done():
                    waiting.set_result(None)

    def _route(self, message: Payload) -> None:
        if "method" in message:
            self._inbox.put_nowait(_incoming(message))
        elif method := self._posted.pop(message.get("id"), None):
            self._inbox.put_nowait(Incoming(method, table(message.get("result"))))
        elif (waiting := self._replies.get(message.get("id"))) and not waiting.done():
            waiting.set_result(message)

    async def receive(self) -> Incoming | None:
        """Give the next message, or None after a short silence. Raises once Hermes is gone."""
        message, self._put_back = self._put_back, None
        if message:
            return message
        try:
            async with asyncio.timeout(_POLL_SECONDS):
                message = await self._inbox.get()
        except TimeoutError:
            # A child that inherited the pipe keeps it open after Hermes' death.
            if self.alive and self._process.returncode is None:
                return None
            message = None
        if message is None:
            raise await self.failure()
        return message

    def put_back(self, message: Incoming) -> None:
        self._put_back = message

    def discard(self, kind: str) -> None:
        """Drop the unread events of one kind."""
        for message in [self._inbox.get_nowait() for _each in range(self._inbox.qsize())]:
            if message is None or message.kind != kind:
                self._inbox.put_nowait(message)

    @property
    def has_unread(self) -> bool:
        return self._put_back is not None or not self._inbox.empty()

    def note_descendants(self) -> None:
        """Remember what Hermes has started, to end it later. After Hermes' death nothing leads to those processes."""
        if self._process.returncode is None:
            self._descendants.update(descendants(self._process.pid))

    def end_strays(self, since: float) -> None:
        """Kill what a cancelled command left. Hermes ends only its process group, which `setsid` leaves."""
        kill_orphans(self._mark, time.monotonic() - since + _EVENT_DELAY_SECONDS)

    def printable(self, text: object, limit: int = 400) -> str:
        """Give Hermes' own words as one line, without the keys that it may quote."""
        inherited = [value for name, value in os.environ.items() if SECRET_NAME.search(name)]
        return one_line(Masker([*secrets_of(self._home), *inherited]).text(str(text)), limit)

    def start_failure(self, reason: object) -> HermesUnavailable:
        message = _("Hermes could not start this conversation with the model and provider that it last used: {reason}")
        return HermesUnavailable(message.format(reason=self.printable(reason)))

    async def _drain_stderr(self) -> None:
        while self._process.stderr and (line := await self._process.stderr.readline()):
            if line.strip():
                self._stderr.append(line[:2000].decode(errors="replace"))

    def send(self, message: Payload) -> None:
        if self._process.stdin and self.alive and not self._process.stdin.is_closing():
            self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def post(self, method: str, **params: object) -> None:
        """Call without waiting. The result comes as an event of that name, among the others; a refusal's is empty."""
        self._posted[request_id := next(self._ids)] = method
        self.send({"id": request_id, "method": method, "params": params})

    async def call(self, method: str, seconds: float | None = None, **params: object) -> Payload:
        request_id = next(self._ids)
        waiting = self._replies[request_id] = asyncio.get_running_loop().create_future()
        try:
            self.send({"id": request_id, "method": method, "params": params})
            # Python 3.11's `wait_for` would swallow a cancel that comes together with the reply.
            async with asyncio.timeout(seconds or self.timeout):
                reply = await waiting if self.alive else None
        except TimeoutError:
            raise await self.failure(hung=True) from None
        finally:
            del self._replies[request_id]
        if reply is None:
            raise await self.failure()
        if error := table(reply.get("error")):
            note("gateway refused %s with code %s", method, error.get("code"))
            raise RpcError(error.get("code"), self.printable(error.get("message")))
        return table(reply.get("result"))

    async def call_when_free(self, method: str, **params: object) -> Payload:
        return await retry_while_busy(lambda: self.call(method, None, **params))

    async def failure(self, *, hung: bool = False) -> HermesUnavailable:
        """End the process, and say what became of it."""
        if not hung:
            await asyncio.wait(self._readers, timeout=1)
        await self.close(gently=False)
        exited = _("Hermes exited (status {status}).").format(status=self._process.returncode)
        what = _("Hermes stopped answering.") if hung else exited
        return HermesUnavailable("\n".join([what, *(f"  {self.printable(line, 200)}" for line in self._stderr)]))

    async def close(self, *, gently: bool = True) -> None:
        if self._closed:
            return
        self._closed = True
        self.note_descendants()
        if self._process.stdin:
            self._process.stdin.close()
        try:
            if gently and self.alive:
                await asyncio.wait(self._readers[:1], timeout=_EXIT_SECONDS)
        finally:
            self._group.kill()
            kill_families(self._descendants)
            self.alive = False
        with suppress_and_log(TimeoutError):
            async with asyncio.timeout(2):
                await self._process.wait()
        note("gateway %d ended with status %s", self._process.pid, self._process.returncode)
        for reader in self._readers:
            reader.cancel()


async def launch(home: Path, settings: AgentSettings) -> Gateway:
    """Start Hermes on a profile, and wait until it is ready."""
    command = await asyncio.to_thread(gateway_command, home, settings.hermes_python)
    mark, pipe = marking_variable(), asyncio.subprocess.PIPE
    folder, variables = working_folder(None), {**os.environ, **_VARIABLES, "HERMES_HOME": str(home), mark: "1"}
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, limit=_LONGEST_LINE, cwd=folder, env=variables, **APART
        )
        gateway = Gateway(process, home, settings.hermes_timeout or 1, mark)
    except OSError as error:
        raise HermesUnavailable(_("Hermes could not be started: {reason}.").format(reason=error)) from error
    note("gateway %d started", process.pid)
    try:
        await gateway.wait_until_ready()
    except BaseException:
        await gateway.close(gently=False)
        raise
    return gateway


async def retry_while_busy(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call while Hermes is busy. It announces a turn's end a moment before it takes the next request."""
    for _attempt in range(_BUSY_TRIES):
        try:
            return await attempt()
        except RpcError as error:
            if error.code != _SESSION_BUSY:
                raise
        await asyncio.sleep(0.1)
    return await attempt()


def with_database(profile: Profile, settings: AgentSettings) -> Profile:
    """Have Hermes create its own state.db, which it does when asked for its sessions. Blocks."""

    async def create() -> None:
        gateway = await launch(profile.folder, settings)
        try:
            await gateway.call("session.list")
        finally:
            await gateway.close()

    if not profile.exists:
        asyncio.run(create())
    return profile
