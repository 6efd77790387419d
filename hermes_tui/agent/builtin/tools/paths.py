"""Which files are sensitive. Nothing here opens a file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_CREDENTIAL_FOLDERS = frozenset(
    {".ssh", ".aws", ".gnupg", ".kube", ".docker", ".azure", "gcloud", "mcp-tokens", ".password-store"}
)
_CREDENTIAL_FILE = re.compile(
    r"\.env(rc|\..*)?|.*\.env|auth\.json|.*oauth.*\.json|\.?credentials(\..*)?|secrets?\.(json|ya?ml|toml)|token\.json|"
    r"id_(rsa|dsa|ecdsa|ed25519)(_\w+)?|.*\.(pem|key|p12|pfx|keystore|kdbx)|[._]netrc|\.npmrc|\.pypirc|\.pgpass|"
    r"\.git-credentials|hosts\.yml|environ",
    re.IGNORECASE,
)
_BACKUP_ENDING = re.compile(r"~$|[._-](bak|backup|old|orig|save|corrupt|sw[op])([._\d-].*)?$", re.IGNORECASE)
_TEMPLATE_ENDINGS = (".example", ".sample", ".template")


def resolved(path: str, folder: Path) -> Path:
    return Path(os.path.realpath(folder / os.path.expanduser(path)))


def is_credential(path: Path, private: Sequence[Path]) -> bool:
    """`private` are the places that hold keys or other conversations. A backup counts as its original."""
    name = _BACKUP_ENDING.sub("", path.name)
    return _is_listed(path, private) or (name not in ("", path.name) and _is_listed(path.parent / name, private))


def _is_listed(path: Path, private: Sequence[Path]) -> bool:
    named = _CREDENTIAL_FILE.fullmatch(path.name) and not path.name.rstrip("~").endswith(_TEMPLATE_ENDINGS)
    return (
        bool(named)
        or not _CREDENTIAL_FOLDERS.isdisjoint(path.parts)
        or any(path.is_relative_to(each) for each in private)
    )
