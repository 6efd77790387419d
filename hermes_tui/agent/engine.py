"""What both engines do."""

from typing import Protocol

from hermes_tui.agent.events import Host, RunEnded
from hermes_tui.agent.request import Request
from hermes_tui.model.runs import RunRecord


class Engine(Protocol):
    async def warm(self, conversation: str | None) -> None: ...

    async def run(self, request: Request, host: Host, earlier: RunRecord | None) -> RunEnded:
        """The caller holds the conversation's lock. With `earlier`, the input is stored already."""

    async def close(self) -> None: ...
