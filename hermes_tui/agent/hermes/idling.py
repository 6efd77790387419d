"""Listening to Hermes between runs."""

import asyncio
import time
from collections.abc import Callable

from hermes_tui.agent.hermes.gateway import Gateway, Incoming
from hermes_tui.agent.hermes.session import OpenSession

# Even an idle gateway has state.db open, which makes `hermes sessions optimize` refuse.
IDLE_SECONDS = 60.0
_REMIND_SECONDS = 1


def needs_a_host(message: Incoming) -> bool:
    return message.request_id is not None or message.kind == "message.start" or message.kind.endswith(".request")


async def until_idle(gateway: Gateway, session: OpenSession | None, on_work: Callable[[str], object]) -> None:
    """Returns once Hermes is no longer needed. `on_work` gets the conversation until a run follows the work."""
    deadline = time.monotonic() + IDLE_SECONDS
    while True:
        if session and session.work.is_pending:
            on_work(session.conversation)
            await asyncio.sleep(_REMIND_SECONDS)
        elif (message := await gateway.receive()) and session and needs_a_host(message):
            gateway.put_back(message)
            session.work.may_go_on = True
        elif time.monotonic() >= deadline and not gateway.has_unread:
            if not (session and session.commands):
                return
            # One more round after the last command has ended: that may start a turn.
            await session.learn_commands()
            deadline = time.monotonic() + IDLE_SECONDS
