"""Switching an open session's model, without changing the profile's."""

import asyncio

from hermes_tui.agent.hermes.gateway import Gateway, Payload, RpcError
from hermes_tui.agent.hermes.idling import needs_a_host
from hermes_tui.agent.hermes.relay import start_failure
from hermes_tui.system.log import suppress_and_log

_AGENT_START_SECONDS = 60


async def wait_for_agent(gateway: Gateway, session: str, info: Payload) -> Payload:
    """On an agent that cannot start, a switch reports success and garbles the stored provider. Returns fresh info."""
    with suppress_and_log(TimeoutError):
        async with asyncio.timeout(min(_AGENT_START_SECONDS, gateway.patience)):
            while info.get("lazy"):
                if (message := await gateway.receive()) is None or message.session != session:
                    continue
                if message.kind == "error":
                    raise start_failure(gateway, message.payload.get("message"))
                if needs_a_host(message):  # An automatic continuation, so the agent is up.
                    gateway.put_back(message)
                    break
                if message.kind == "session.info":
                    info = message.payload
    return info


async def switch_model(gateway: Gateway, session: str, model: str, provider: str) -> None:
    """A flag is left out only if Hermes rejects it, as 0.13 does. It never makes a switch permanent unasked."""
    gateway.discard("session.info")  # It tells of the old model.
    flags = {"cannot contain spaces": "--session"}
    if provider:
        flags = {"Unknown provider 'custom'": f"--provider {provider}", **flags}
    while True:
        try:
            value = " ".join([model, *flags.values()])
            await gateway.call_when_free("config.set", session_id=session, key="model", value=value)
        except RpcError as error:
            if (complaint := next((each for each in flags if each in str(error)), None)) is None or " " in model:
                raise
            del flags[complaint]
        else:
            return
