"""What the two protocols of OpenAI's SDK share."""

from typing import Any, ClassVar

from hermes_tui.agent.builtin.wire import connection, protocol
from hermes_tui.config.provider import Provider


class OpenAIWire(protocol.Wire):
    sdk: ClassVar[str] = "openai"

    def __init__(self, provider: Provider) -> None:
        import openai

        self.status_error, self.connection_error = openai.APIStatusError, openai.APIConnectionError
        self._provider = provider
        options = connection.sdk_options(openai.DefaultAsyncHttpxClient, provider)
        headers: dict[str, Any] = {}
        if provider.host != "api.openai.com":
            headers = connection.without_inherited("OPENAI_CUSTOM_HEADERS", options["api_key"], openai.omit)
        self._client = openai.AsyncOpenAI(**options, default_headers={**headers, **provider.extra_headers})

    async def models(self, timeout: float) -> list[dict[str, Any]]:
        """Not with `models.list`, which first imports all of the SDK's resources."""
        listed: Any = await self._client.get("/models", cast_to=object, options={"timeout": timeout})
        return [dict(model) for model in (listed if isinstance(listed, list) else listed["data"])]

    async def close(self) -> None:
        await self._client.close()
