"""The full-screen app."""

import gc
import os
import signal
import subprocess
import sys
import threading
from argparse import ArgumentParser, Namespace

from hermes_tui.api.archive import Archive
from hermes_tui.cli.opening import chosen_profile, pointing_to_search
from hermes_tui.cli.output import tell
from hermes_tui.config.profiles import NoProfile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _

_SILENT_SECONDS = 1.0


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("session", nargs="?", metavar="SESSION")


def configure_textual(settings: Settings) -> None:
    """Textual reads these when it is imported."""
    if not settings.kitty_keyboard:
        # With that protocol on, some terminals lose what an input method commits.
        os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
    # A search takes two frames, the letter's and the results'; at Textual's usual rate each may wait 16 ms.
    os.environ.setdefault("TEXTUAL_FPS", "200")


def run(options: Namespace, settings: Settings) -> int:
    archive, session, no_profile = None, None, ""
    try:
        archive = Archive(chosen_profile(options), read_only=options.read_only)
    except NoProfile as error:
        if options.session is not None:
            raise
        no_profile = str(error)
    if archive and options.session is not None:
        with pointing_to_search(options.session):
            session = archive.find(options.session)[0].conversation.id
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise UserError(_("The browser needs a terminal. For scripts there are commands: see --help."))
    configure_textual(settings)
    # Worker threads must hand the interpreter back to the screen well within a frame.
    sys.setswitchinterval(0.001)
    gc.disable()  # Until the app is up: see ui/garbage.py.
    from hermes_tui.ui.app import HermesApp
    from hermes_tui.ui.screens.browser import BrowserScreen

    app = HermesApp(settings, archive, session, read_only=options.read_only, no_profile=no_profile)
    try:
        handover = app.run()
    finally:
        waiting = _("Stopping runs and saving what is left. A locked file is waited for only briefly.")
        slow = threading.Timer(_SILENT_SECONDS, tell, [waiting])
        slow.start()
        try:
            app.close()
        finally:
            slow.cancel()
    for words in app.parting_words:
        tell(words)
    if app.crash_report:
        tell(app.crash_report)
    if isinstance(handover, BrowserScreen.HandedOver):
        os.chdir(handover.folder)
        if os.name == "nt":  # There, exec returns to the shell at once.
            signal.signal(signal.SIGINT, lambda *_caught: None)  # Ctrl+C is Hermes' now, and reaches both of us.
            return subprocess.call(handover.command, env=handover.environment)
        os.execvpe(handover.command[0], handover.command, handover.environment)
    return app.return_code or 0
