"""Describes how the plugin and the daily job start this program, and records how those runs end."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError
from hermes_tui.system.folders import cache_folder, data_folder, make_private_file, name_for, settings_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.processes import helper_command
from hermes_tui.text.i18n import _

_PASSED_ON = ("HERMES_MANAGED_DIR", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "OPENCLAW_STATE_DIR")


class Launch(NamedTuple):
    program: list[str]
    variables: dict[str, str]
    """Those that lead to our folders, whatever the caller's own are."""

    @classmethod
    def of_this_program(cls) -> "Launch":
        """Describe the running program. A link such as pipx's is not followed: its target may move in an upgrade."""
        script = Path(os.path.abspath(sys.argv[0]))
        is_script = script.stem == "hermes-tui" and script.is_file()
        program = [str(script)] if is_script else helper_command("hermes_tui.cli.main", "run")
        folders = {name: Path(os.environ[name]).expanduser() for name in _PASSED_ON if os.environ.get(name)}
        if sys.platform != "win32":  # There the system says where our folders are.
            folders["HOME"], folders["XDG_DATA_HOME"] = Path.home(), data_folder().parent
            folders["XDG_CACHE_HOME"], folders["XDG_CONFIG_HOME"] = cache_folder().parent, settings_file().parents[1]
        return cls(program, {name: os.path.abspath(folder) for name, folder in sorted(folders.items())})

    def problem(self) -> str | None:
        """Say why this would not fill our archive."""
        if not os.access(self.program[0], os.X_OK):
            return _("It starts {path}, which is gone.").format(path=self.program[0])
        if (folder := self.variables.get("XDG_DATA_HOME")) and Path(folder).resolve() != data_folder().parent.resolve():
            return _("It copies to another archive, under {path}.").format(path=folder)
        return None


class AutomaticRun(NamedTuple):
    time: float
    problem: str | None


def records_folder() -> Path:
    return data_folder() / "automatic"


def _record_of(profile: Profile | None) -> Path:
    return records_folder() / f"{name_for(profile.database) if profile else 'all'}.json"


def last_run(profile: Profile | None) -> AutomaticRun | None:
    """Give the last `keep --auto` of one profile, or of all."""
    with suppress_and_log(OSError, ValueError, TypeError):
        return AutomaticRun(*json.loads(_record_of(profile).read_bytes()))
    return None


@contextmanager
def recording_run(profile: Profile | None) -> Iterator[list[str]]:
    """Record how a `keep --auto` ends, since nobody reads its output. Add its problems to the list."""
    problems: list[str] = []
    try:
        yield problems
    except Exception as error:
        problems.append(str(error) if isinstance(error, UserError | OSError) else type(error).__name__)
        raise
    finally:
        with suppress_and_log(OSError):
            make_private_file(_record_of(profile)).write_text(json.dumps([time.time(), next(iter(problems), None)]))
