"""Composing in the user's own editor."""

import os
import subprocess
import tempfile
from pathlib import Path

from textual.app import SuspendNotSupported

from hermes_tui.config.files import read_config_text
from hermes_tui.errors import UserError
from hermes_tui.system.shells import command_words, find_program
from hermes_tui.text.i18n import _
from hermes_tui.ui.base import BaseApp


def edited(app: BaseApp, text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if os.name == "nt" else "vi")
    failure: object = None
    try:
        with tempfile.TemporaryDirectory(prefix="hermes-tui-") as folder:
            path = Path(folder, "message.md")
            path.write_text(text, encoding="utf-8")
            program, *arguments = command_words(editor)
            # Windows by itself would not find `code`, which is a code.cmd.
            command = [find_program(program) or program, *arguments, str(path)]
            with app.suspend():
                try:  # An exception that left this block would leave the app suspended.
                    failure = subprocess.run(command, check=False).returncode
                except OSError as error:
                    failure = error.strerror
            if not failure:
                return read_config_text(path).removesuffix("\n")
    except (OSError, ValueError, SuspendNotSupported) as error:
        failure = error
    raise UserError(
        _("The editor “{name}” failed ({reason}). The draft is unchanged.").format(name=editor, reason=failure)
    )
