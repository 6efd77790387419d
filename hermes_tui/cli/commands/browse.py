"""With no command, the full-screen app opens."""

import os
import signal
import subprocess
import sys
import threading
from argparse import ArgumentParser, Namespace
from contextlib import closing
from functools import partial

from hermes_tui.api.across import holder_of, open_all
from hermes_tui.api.archive import Archive
from hermes_tui.api.preferences import Preferences
from hermes_tui.api.storage import has_history, named_profile
from hermes_tui.cli.options import add_all_profiles, chosen_profile, pointing_to_search
from hermes_tui.cli.output import tell
from hermes_tui.config.profiles import NoProfile, Profile, other_profiles
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

_SILENT_SECONDS = 1.0


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("session", nargs="?", metavar="SESSION")
    add_all_profiles(command)


def configure_textual(settings: Settings) -> None:
    """Set the variables that Textual reads when it is imported."""
    if not settings.kitty_keyboard:
        # With that protocol on, some terminals lose what an input method commits.
        os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
    # A search takes two frames, the letter's and the results'; at Textual's usual rate each may wait 16 ms.
    os.environ.setdefault("TEXTUAL_FPS", "200")


def _last_place(options: Namespace) -> tuple[Profile | None, bool]:
    """Give the profile that the user last had open, and whether all were shown; unless they have named one."""
    named = options.profile, options.db, options.session, os.environ.get("HERMES_HOME", "").strip() or None
    if options.demo or any(each is not None for each in named):
        return None, False
    together = False
    with suppress_and_log(UserError), closing(Preferences(None)) as preferences:
        name, together = preferences.place()
        if name and has_history(profile := named_profile(name)):
            return profile, together
    return None, together


def _open(options: Namespace) -> tuple[Archive, list[Archive]]:
    """Open the profile that new chats go to, and all profiles if all are to be shown."""
    profile, show_all = _last_place(options)
    show_all = show_all or options.all_profiles
    try:
        profile = profile or chosen_profile(options)
    except UserError as error:  # With no Hermes, the app opens on the other agents.
        if not (show_all := show_all or (isinstance(error, NoProfile) and bool(other_profiles()))):
            raise
    open_one = partial(Archive, read_only=options.read_only)
    archives = open_all(open_one, lambda error: tell(str(error)), profile if options.demo else None) if show_all else []
    if not archives:
        return open_one(profile or chosen_profile(options)), []
    return next((each for each in archives if each.profile == profile), archives[0]), archives


def run(options: Namespace, settings: Settings) -> int:
    archive, together, session, no_profile = None, list[Archive](), None, ""
    try:
        archive, together = _open(options)
    except NoProfile as error:
        if options.session is not None:
            raise
        no_profile = str(error)
    if archive and options.session is not None:
        with pointing_to_search(options.session):
            archive, family, _named = holder_of(together or [archive], options.session)
        session = family.conversation.id
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise UserError(_("The app needs a terminal. “hermes-tui --help” lists the commands for scripts."))
    configure_textual(settings)
    # Worker threads must hand the interpreter back to the screen well within a frame.
    sys.setswitchinterval(0.001)
    from hermes_tui.ui.app import HermesApp
    from hermes_tui.ui.base import Handover

    app = HermesApp(settings, archive, session, read_only=options.read_only, no_profile=no_profile, together=together)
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
    for message in filter(None, [*app.exit_messages, app.crash_report]):
        tell(message)
    if isinstance(handover, Handover):
        os.chdir(handover.folder)
        if os.name == "nt":  # There, exec returns to the shell at once.
            signal.signal(signal.SIGINT, lambda *_caught: None)  # Ctrl+C is the agent's now, and reaches both of us.
            return subprocess.call(handover.command, env=handover.environment)
        os.execvpe(handover.command[0], handover.command, handover.environment)
    return app.return_code or 0
