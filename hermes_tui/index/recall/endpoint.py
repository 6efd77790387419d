"""Gets vectors from an OpenAI-compatible `/embeddings` endpoint."""

import ssl
import time
from collections.abc import Sequence

import httpx2
import numpy as np

from hermes_tui.config.embeddings import EmbeddingModel
from hermes_tui.errors import UserError
from hermes_tui.index.recall.by_meaning import Vectors
from hermes_tui.secrets.masker import Masker
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

_CONNECT_SECONDS = 3
# How servers refuse a text that is too long for the model. llama-server says 500.
_MAYBE_TOO_LONG = (400, 413, 422, 500)
_SURELY_SHORT = 200
_RETRY_SECONDS = 0.2


class EmbeddingClient:
    def __init__(self, model: EmbeddingModel, seconds: float) -> None:
        self._model = model
        is_plain = model.url.lower().startswith("http:") and model.is_local
        root, mark, query = model.url.partition("?")
        self._url = f"{root}/embeddings{mark}{query}"
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {model.key}"} if model.key else {},
            timeout=httpx2.Timeout(seconds, connect=_CONNECT_SECONDS),
            # A redirect would take the text to a host that the user never agreed to.
            follow_redirects=False,
            trust_env=False,
            proxy=model.proxy,
            # Loading certificates is slow, and plain HTTP needs none. This context trusts nobody.
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else httpx2.create_ssl_context(),
        )

    def _failure(self, reason: object) -> UserError:
        reason = one_line(Masker([self._model.key]).text(str(reason)), 200)
        return UserError(_("{host} gave no embeddings ({reason}).").format(host=self._model.host, reason=reason))

    def _post(self, texts: Sequence[str]) -> httpx2.Response:
        try:
            return self._http.post(self._url, json={"model": self._model.name, "input": texts})
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise self._failure(str(error) or type(error).__name__) from error

    def embed(self, texts: Sequence[str], pause: float = _RETRY_SECONDS) -> Vectors:
        """Give a row of length one for each text. Only a text that is refused by itself is shortened."""
        response = self._post(texts)
        if response.status_code == 429 or response.is_server_error:
            time.sleep(pause)
            response = self._post(texts)
        if response.status_code in _MAYBE_TOO_LONG:
            if half := len(texts) // 2:
                return np.concatenate([self.embed(texts[:half], pause=0), self.embed(texts[half:], pause=0)])
            if len(texts[0]) > _SURELY_SHORT:  # Otherwise one hash dump would hold up everything older for good.
                return self.embed([texts[0][: len(texts[0]) // 2]], pause=0)
        if not response.is_success:
            raise self._failure(f"HTTP {response.status_code} {response.text[:2000]}")
        try:
            items = sorted(response.json()["data"], key=lambda item: item.get("index", 0))
            vectors = np.array([item["embedding"] for item in items], dtype=np.float32)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise self._failure(_("its answer cannot be read")) from error
        is_one_each = vectors.ndim == 2 and len(vectors) == len(texts)
        if not (is_one_each and np.isfinite(vectors).all() and vectors.any(axis=1).all()):
            raise self._failure(_("its answer cannot be read"))
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), dtype=np.float32)

    def close(self) -> None:
        self._http.close()
