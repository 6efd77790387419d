"""Collects the user's secrets from every profile's .env, config.yaml and auth.json, and from the environment."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from hermes_tui.config.files import REFERENCE, managed_folder, read_config, read_config_text, read_dotenv, secrets_of
from hermes_tui.config.profiles import hermes_profiles, other_profiles
from hermes_tui.errors import UserError
from hermes_tui.model.payload import parse_json
from hermes_tui.system.log import suppress_and_log

_SHORTEST = 8
_SECRET_WORD = re.compile(r"(KEY|TOKEN|SECRET|PASSW(OR)?D|CREDENTIAL)S?(_|\d|$)|(^|_)(PASS|PAT|AUTHORIZATION|COOKIE)$")
_ONLY_ABOUT_ONE = re.compile(r"_(ENV|FILE|PATH|DIR|URL|URI|ENDPOINT|TYPE|ID|NAME|AT|MODE|SOURCE)$|PUBLIC|RECORD_KEY")
_NO_SECRET = re.compile(r"\d{1,11}|\W+|<.*>|(\w+[-_])?(your|x{4}|changeme|placeholder).*", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:([^\s/]+)@")


def _values(tree: object, name: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    """Give each text with the name that it stands under. YAML's aliases can put a table inside itself."""
    if isinstance(tree, str):
        yield name, tree.strip()
    elif isinstance(tree, dict | list) and id(tree) not in seen:
        seen.add(id(tree))
        for key, item in tree.items() if isinstance(tree, dict) else ((name, item) for item in tree):
            yield from _values(item, str(key), seen)


def _settings_in(folder: Path) -> Iterator[tuple[str, str, str]]:
    """Give (name, value, file) for a folder's settings. A file that cannot be read gives Hermes no key either."""
    readers: dict[str, Callable[[Path], object]] = {
        ".env": read_dotenv,
        "config.yaml": read_config,
        "auth.json": lambda home: parse_json(read_config_text(home / "auth.json")),
    }
    for file, read in readers.items():
        with suppress_and_log(UserError, RecursionError):
            yield from ((name, value, file) for name, value in _values(read(folder), "", set()))


def _is_path(value: str) -> bool:
    """Tell a path from a key in base64, which can start with a slash too."""
    return value.startswith("~/") or (os.path.isabs(value) and os.path.exists(value))


def known_secrets(folder: Path, key_variables: Iterable[str] = ()) -> dict[str, str]:
    """Give each secret with a name to show for it. `folder` is the open profile's, which need not be a listed one."""
    own = [] if any(each.folder == folder for each in other_profiles()) else [folder]  # Their logins are never read.
    folders = dict.fromkeys([*own, *(profile.folder for profile in hermes_profiles()), managed_folder()])
    settings = [each for home in folders for each in _settings_in(home)]
    settings += [(name, value.strip(), "") for name, value in os.environ.items()]
    named = {*key_variables, *(value for name, value, _file in settings if name.lower().endswith("key_env"))}
    named |= {each for name, value, _file in settings if name == "api_key" for each in REFERENCE.findall(value)}
    found: dict[str, str] = {}
    for name, value, file in settings:
        secrets = [form for password in _URL_PASSWORD.findall(value) for form in (password, unquote(password))]
        word = name.upper().replace("-", "_")
        if name in named or (_SECRET_WORD.search(word) and not _ONLY_ABOUT_ONE.search(word)):
            secrets.append(re.sub(r"(?i)^(bearer|basic|token) +", "", value))
        for secret in secrets:
            is_real = not (_NO_SECRET.fullmatch(secret) or REFERENCE.search(secret) or _is_path(secret))
            if is_real and len(secret) >= _SHORTEST:
                found.setdefault(secret, f"{name} ({file})" if file else name)
    return found


def secrets_to_mask(folder: Path) -> list[str]:
    """List what to mask in text that leaves the archive. A mask is cheap, so a doubtful value in .env counts too."""
    return list(dict.fromkeys([*secrets_of(folder), *known_secrets(folder)]))
