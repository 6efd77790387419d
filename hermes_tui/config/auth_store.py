"""What Hermes' auth.json adds to an API key: keys from `hermes auth add`, and the Z.ai endpoint that took one."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.config.files import read_config_text
from hermes_tui.config.known_providers import is_hosted_at
from hermes_tui.config.model_config import table
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _


class PooledKey(NamedTuple):
    variable: str
    """Hermes lists a variable's key too, by name alone."""
    value: str
    base_url: str

    def __repr__(self) -> str:
        return "PooledKey()"


class AuthStore:
    def __init__(self, folder: Path) -> None:
        self._stored: dict[str, Any] = {}
        self.problem = ""
        """Why it gave nothing. That matters only when no key is found elsewhere."""
        path = folder / "auth.json"
        try:
            self._stored = table(json.loads(read_config_text(path) or "{}"))
        except (UserError, ValueError, RecursionError) as error:
            handled(error)
            message = _("{path} is not valid JSON (line {line}), so its keys are not used.")
            invalid = message.format(path=path, line=getattr(error, "lineno", "?"))
            self.problem = str(error) if isinstance(error, UserError) else invalid

    def pool(self, provider: str) -> list[PooledKey]:
        """In Hermes' order of preference, except that keys which it found spent come last. Logins are left out."""
        listed = table(self._stored.get("credential_pool")).get(provider)
        entries = [table(entry) for entry in listed] if isinstance(listed, list) else []
        entries.sort(key=lambda entry: (entry.get("last_status") in ("exhausted", "dead"), _priority(entry)))
        keys = []
        for entry in entries:
            source = str(entry.get("source"))
            if source.startswith("env:"):
                keys.append(PooledKey(source.removeprefix("env:"), "", ""))
            elif source.startswith("manual") and entry.get("auth_type") == "api_key":
                keys.append(PooledKey("", str(entry.get("access_token")).strip(), str(entry.get("base_url") or "")))
        return keys

    def zai_endpoint(self, key: str) -> str:
        """Z.ai has four, by country and plan, and a key works at one. Hermes tries them and notes which."""
        found = table(table(table(self._stored.get("providers")).get("zai")).get("detected_endpoint"))
        url, digest = str(found.get("base_url")), hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]
        with suppress_and_log(ValueError):
            if found.get("key_hash") == digest and is_hosted_at(url, "z.ai", "bigmodel.cn"):
                return url
        return ""


def _priority(entry: dict[str, Any]) -> float:
    with suppress_and_log(ValueError):
        return float(str(entry.get("priority", 0)))
    return 0
