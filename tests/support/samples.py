"""Homes written by real Hermes releases. They live outside the project, so tests that need them may be skipped."""

import json
from pathlib import Path

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "homes"
HOMES = [
    "v11",
    "v16",
    "v22",
    "v22/profiles/work",
    "v22/profiles/study",
    "head",
    "head/profiles/cjk",
    "head/profiles/upgraded",
]


def expected(home):
    return json.loads((home / "expected.json").read_text(encoding="utf-8"))
