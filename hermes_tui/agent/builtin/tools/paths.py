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
_DRIVE_IN_BASH = re.compile(r"/(?:cygdrive/|mnt/)?([A-Za-z])(?:/|\Z)")
_TEMPLATE_ENDINGS = (".example", ".sample", ".template")


def resolved(path: str, folder: Path) -> Path:
    """Raises ValueError for one of Windows' devices, and for a share other than the working folder's."""
    if os.name == "nt" and (drive := _DRIVE_IN_BASH.match(path)):
        path = f"{drive[1].upper()}:/{path[drive.end() :]}"
    whole = folder / os.path.expanduser(path)
    if os.name == "nt":
        # Merely looking at a share makes Windows sign in to its host, and nobody has been asked yet.
        place = Path(os.path.abspath(whole)).drive
        if (place.startswith("\\") and place.lower() != folder.drive.lower()) or "?" in str(whole)[len(place) :]:
            raise ValueError(f"{path} is a device, or on a network share other than the working folder's.")
    return Path(os.path.realpath(whole))


def is_credential(path: Path, private: Sequence[Path]) -> bool:
    """`private` are the places that hold keys or other conversations. A backup counts as its original."""
    name = _BACKUP_ENDING.sub("", path.name)
    return _is_listed(path, private) or (name not in ("", path.name) and _is_listed(path.parent / name, private))


def _is_listed(path: Path, private: Sequence[Path]) -> bool:
    named = _CREDENTIAL_FILE.fullmatch(path.name) and not path.name.rstrip("~").endswith(_TEMPLATE_ENDINGS)
    return (
        bool(named)
        or not _CREDENTIAL_FOLDERS.isdisjoint(map(str.lower, path.parts))
        or any(path.is_relative_to(each) for each in private)
    )
