"""The window that an Ollama server gives a model. Its OpenAI API states none, and cuts a longer prompt in silence."""

import re
from typing import TYPE_CHECKING, Any

from hermes_tui.agent.builtin.wire import connection
from hermes_tui.config.model_config import table
from hermes_tui.config.model_facts import token_count
from hermes_tui.config.provider import Provider
from hermes_tui.system.log import suppress_and_log

if TYPE_CHECKING:
    from httpx2 import AsyncClient

DEFAULT_WINDOW = 4096
"""The smallest that Ollama chooses by itself."""


class Ollama:
    """The native API, beside the endpoint. Making one may load certificates: do it in a thread."""

    def __init__(self, provider: Provider) -> None:
        import httpx2

        self._root = provider.base_url.partition("?")[0].removesuffix("/v1")
        self._http: AsyncClient = connection.http_client(httpx2.AsyncClient, provider)
        self._http.headers.update({"Authorization": f"Bearer {provider.key.value}"} if provider.key.value else {})
        self._http.headers.update(provider.extra_headers)

    async def _ask(self, name: str, model: str = "", seconds: float = connection.QUESTION_SECONDS) -> dict[str, Any]:
        import httpx2

        method, body = ("POST", {"model": model, "stream": False}) if model else ("GET", None)
        with suppress_and_log(httpx2.HTTPError, ValueError):
            response = await self._http.request(method, f"{self._root}/api/{name}", json=body, timeout=seconds)
            return table(response.raise_for_status().json())
        return {}

    async def is_there(self) -> bool:
        return isinstance((await self._ask("ps")).get("models"), list)

    async def window(self, model: str) -> int:
        """Zero if the server does not say.

        The window depends on the server's settings and memory, so only a loaded model has one. A request with no prompt
        loads it as the chat would, also where another program has loaded it with a window of its own.
        """
        shown = await self._ask("show", model, connection.CONNECT_SECONDS)
        sizes = (size for name, size in table(shown.get("model_info")).items() if name.endswith(".context_length"))
        trained = token_count(next(sizes, 0))
        if shown.get("remote_host") or model.endswith((":cloud", "-cloud")):
            return trained
        await self._ask("generate", model, connection.SILENCE_SECONDS)
        running = (await self._ask("ps")).get("models")
        for loaded in map(table, running if isinstance(running, list) else ()):
            is_ours = str(loaded.get("name") or loaded.get("model")).lower() in (
                model.lower(),
                f"{model.lower()}:latest",
            )
            if is_ours and (size := token_count(loaded.get("context_length"))):
                return size
        written = re.search(r"(?m)^num_ctx\s+(\d+)", str(shown.get("parameters")))
        return min(int(written[1]), trained or int(written[1])) if written else 0

    async def close(self) -> None:
        await self._http.aclose()
