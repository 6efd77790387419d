"""Hermes' `tui_gateway` as a child process: JSON-RPC 2.0, one object per line."""

import asyncio
import itertools
import json
import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from hermes_tui.agent.hermes.locate import HermesUnavailable
from hermes_tui.agent.tools.process import kill_group
from hermes_tui.config.environment import secrets_of
from hermes_tui.errors import UserError
from hermes_tui.history.redact import Redactor
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

Json = dict[str, Any]
METHOD_NOT_FOUND = -32601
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
_STDERR_LINES = 6


class RpcError(UserError):
    def __init__(self, error: Json) -> None:
        super().__init__(_("Hermes refused: {reason}").format(reason=one_line(str(error.get("message")), 400)))
        self.code = error.get("code")


class Gateway:
    def __init__(self, process: asyncio.subprocess.Process, home: Path, patience: float) -> None:
        self._process = process
        self._home = home
        self.patience = patience
        self._ids = itertools.count(1)
        self._replies: dict[object, asyncio.Future[Json | None]] = {}
        self._stderr: deque[str] = deque(maxlen=_STDERR_LINES)
        self.inbox: asyncio.Queue[Json | None] = asyncio.Queue()
        """Events and the server's own requests. None means that the process is gone."""
        self.alive = True
        self._readers = [asyncio.ensure_future(self._read_messages()), asyncio.ensure_future(self._drain_stderr())]

    @classmethod
    async def start(cls, command: list[str], home: Path, folder: Path, patience: float) -> "Gateway":
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                cwd=folder,
                env={**os.environ, **_VARIABLES, "HERMES_HOME": str(home)},
                limit=_LONGEST_LINE,
                start_new_session=True,
            )
        except OSError as error:
            raise HermesUnavailable(_("Hermes could not be started: {reason}.").format(reason=error)) from error
        gateway = cls(process, home, patience)
        try:
            await gateway._wait_until_ready()
        except BaseException:
            await gateway.close(gently=False)
            raise
        return gateway

    async def _wait_until_ready(self) -> None:
        try:
            async with asyncio.timeout(min(_START_SECONDS, self.patience)):
                while (message := await self.inbox.get()) and (message.get("params") or {}).get(
                    "type"
                ) != "gateway.ready":
                    pass
        except TimeoutError:
            raise await self.failure(hung=True) from None
        if message is None:
            raise await self.failure()
        with suppress(RpcError):  # Releases up to 0.19 do not know it.
            await self.call("client.capabilities", server_requests=True)

    async def _read_messages(self) -> None:
        try:
            while self._process.stdout and (line := await self._process.stdout.readline()):
                try:
                    message = json.loads(line)
                except ValueError:
                    continue
                if isinstance(message, dict) and "method" in message:
                    self.inbox.put_nowait(message)
                elif (
                    isinstance(message, dict)
                    and (waiting := self._replies.get(message.get("id")))
                    and not waiting.done()
                ):
                    waiting.set_result(message)
        finally:
            self.alive = False
            self.inbox.put_nowait(None)
            for waiting in self._replies.values():
                if not waiting.done():
                    waiting.set_result(None)

    async def _drain_stderr(self) -> None:
        while self._process.stderr and (line := await self._process.stderr.readline()):
            if line.strip():
                self._stderr.append(line[:2000].decode(errors="replace"))

    def send(self, message: Json) -> None:
        if self._process.stdin and self.alive and not self._process.stdin.is_closing():
            self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def call(self, method: str, seconds: float | None = None, **params: object) -> Json:
        request_id = next(self._ids)
        waiting = self._replies[request_id] = asyncio.get_running_loop().create_future()
        try:
            self.send({"id": request_id, "method": method, "params": params})
            reply = await asyncio.wait_for(waiting, seconds or self.patience) if self.alive else None
        except TimeoutError:
            raise await self.failure(hung=True) from None
        finally:
            del self._replies[request_id]
        if reply is None:
            raise await self.failure()
        if reply.get("error"):
            raise RpcError(reply["error"])
        return reply.get("result") or {}

    async def failure(self, *, hung: bool = False) -> HermesUnavailable:
        """End the process, and say what became of it."""
        if not hung:
            await asyncio.wait(self._readers, timeout=1)
        await self.close(gently=False)
        what = (
            _("Hermes stopped answering.")
            if hung
            else _("Hermes exited (status {status}).").format(status=self._process.returncode)
        )
        redactor = Redactor(secrets_of(self._home))
        return HermesUnavailable(
            "\n".join([what, *(f"  {one_line(redactor.text(line), 200)}" for line in self._stderr)])
        )

    async def close(self, *, gently: bool = True) -> None:
        if self._process.stdin:
            self._process.stdin.close()
        try:
            if gently and self.alive:
                await asyncio.wait(self._readers[:1], timeout=_EXIT_SECONDS)
        finally:
            kill_group(self._process.pid)
            self.alive = False
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 2)
        for reader in self._readers:
            reader.cancel()
