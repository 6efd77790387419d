"""What the commands say to the person at the terminal."""

import sys
from collections.abc import Sequence

from hermes_tui.cli.output import tell


def can_ask() -> bool:
    """Whether a person is at the terminal to see a question and answer it."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def tell_problems(problems: Sequence[object]) -> int:
    """Print each problem as an error, and return the exit status that goes with them."""
    for problem in problems:
        tell(f"hermes-tui: {problem}")
    return 1 if problems else 0
