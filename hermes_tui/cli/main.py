"""The entry point. Each command imports only what it needs: `list` has about 100 ms in all."""

import gc
import os
import sys
from collections.abc import Sequence

from hermes_tui import __version__
from hermes_tui.cli.output import progress_bar, tell, tell_problems
from hermes_tui.cli.parser import command_named, parse_arguments
from hermes_tui.config.settings import Settings, load_settings
from hermes_tui.errors import UsageError, UserError
from hermes_tui.system import log
from hermes_tui.system.folders import old_folders
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.streams import prepare_output
from hermes_tui.text.i18n import _, use_language

_INTERRUPTED = 130


def _upgrade() -> None:
    from hermes_tui.api.upgrading import take_over_old_files

    with progress_bar(_("Moving the kept history into the archive")) as progress:
        problems = take_over_old_files(progress)
    tell_problems(problems)


def _dispatch(arguments: Sequence[str]) -> int:
    use_language()
    settings, problem = Settings(), None
    try:
        settings = load_settings()
    except UserError as error:
        problem = error
    use_language(settings.language)
    options = parse_arguments(arguments)
    if (path := log.start(debug=options.debug)) and options.debug:
        tell(_("Logging to {path}").format(path=path))
    log.note("hermes-tui %s %s", __version__, options.command)
    if problem and options.command != "doctor":
        raise problem
    if any(map(os.path.exists, old_folders())) and not (options.demo or options.command == "completion"):
        _upgrade()
    status = command_named(options.command).run(options, settings)
    sys.stdout.flush()
    return status or 0


def _discard_output() -> None:
    """Drop what is still to be printed, or Python would complain again when it flushes at exit."""
    with suppress_and_log(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: Sequence[str]) -> int:
    try:
        return _dispatch(arguments)
    except UserError as error:
        tell(f"hermes-tui: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        _discard_output()  # The reader has what it wanted.
        return 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        tell(f"hermes-tui: {error}")
        _discard_output()
        return 1
    except MemoryError:
        tell("hermes-tui: " + _("There is not enough memory for this."))
        return 1
    except Exception as error:
        tell(log.report_crash(error))
        return 1


def run() -> None:
    prepare_output()
    # Start-up allocates much and frees little; collecting as often as Python does by default costs a tenth of it.
    gc.set_threshold(50_000, 20, 100)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
