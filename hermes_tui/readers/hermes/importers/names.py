"""What the names in a Hermes home say."""

import re
from collections.abc import Sequence
from itertools import pairwise

DEFAULT_PROFILE = "default"
HOME_MARKS = {"config.yaml", ".env", "auth.json"}
HOME_FOLDERS = {"sessions", "state-snapshots", "backups", "profiles"}
DATABASE = re.compile(r"(?!.*(-wal|-shm|-journal|\.lock|\.json)$)state\.db.*", re.IGNORECASE)
_TRANSCRIPT = re.compile(r"(session|hermes_conversation)_.*\.json|.*\.jsonl", re.IGNORECASE)
_ANY_INPUT = re.compile(
    r"(?!(auth|manifest|sessions)\.json$|request_dump_).*\.(db|bak|sqlite3?|json|jsonl|zip|tar\.gz|tgz)", re.I
)


def is_wanted(name: str, *, in_home: bool) -> bool:
    """A home also holds logins and other programs' files, so there only Hermes' own names count."""
    if name.startswith("."):
        return False
    if in_home:
        return bool(DATABASE.fullmatch(name) or _TRANSCRIPT.fullmatch(name)) or name.lower().endswith(".zip")
    return bool(DATABASE.fullmatch(name) or _ANY_INPUT.fullmatch(name))


def profile_of(folders: Sequence[str]) -> str:
    return next((name for above, name in pairwise(folders) if above == "profiles"), DEFAULT_PROFILE)
