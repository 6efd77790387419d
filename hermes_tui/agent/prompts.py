"""The texts that we ourselves say to a model."""

import platform
import time
from pathlib import Path

SUMMARISER = (
    "You write hand-over notes for an assistant that will continue a conversation without seeing it. "
    "Use the conversation's language, and these headings: Latest requests, Open tasks, Decisions, Files touched, "
    "Facts to keep. Keep names, paths, numbers and commands exact. Say which actions have no confirmed result. "
    "Leave out keys and passwords. Do not answer the conversation; write only the notes."
)
RERUN = "[New attempt, requested by the user. The earlier call has no recorded result.]"
SKIPPED = "No result was recorded for this call, and the user chose not to run it again. Its effect is unknown."
SUPERSEDED = "No result was recorded for this call. Its effect is unknown. A new attempt follows."
# Hermes, and our reader, show a message that starts like this as a notice.
TRY_AGAIN = (
    "[System: The last request above did not get its answer, and the user has sent it again. "
    "Carry it out now, without repeating what is already done.]"
)
INTERRUPTED = "The user cancelled the run during this call. Its effect is unknown."
NOT_RUN = "The user cancelled the run before this call began. It did not run."


def system_prompt(model: str, folder: Path | None, hand_off_note: Path | None = None) -> str:
    """Write a new session's system prompt. Its last two lines make Hermes replace it with its own."""
    lines = [
        "You are a helpful assistant, reached through hermes-tui. Answer in the user's language, in Markdown.",
        f"This conversation started on {time.strftime('%Y-%m-%d')}.",
    ]
    if folder is not None:
        lines.append(
            f"Your tools run on {platform.system()} in {folder}. The user may deny a call; do not work around that."
        )
    if hand_off_note is not None:
        lines.append(
            f"This follows an earlier conversation. Its notes are in {hand_off_note}; read them only if you need to."
        )
    return "\n".join([*lines, "", f"Model: {model}", "Provider: hermes-tui"])
