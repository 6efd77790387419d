"""The daily job: how it and the plugin start this program, where it is installed, and how its last run ended."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from typing import NamedTuple

from hermes_tui.config.profiles import Profile, hermes_root, installation_roots
from hermes_tui.errors import UserError
from hermes_tui.readers.agents import AGENTS
from hermes_tui.system.folders import cache_folder, data_folder, make_private_file, name_for, settings_file, shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.processes import helper_command
from hermes_tui.system.shells import typed_command
from hermes_tui.text.figures import DAY
from hermes_tui.text.i18n import _

_PASSED_ON = ("HERMES_MANAGED_DIR", "OPENCLAW_HOME", *filter(None, (each.home_variable for each in AGENTS.values())))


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


_ARGUMENTS = ["keep", "--auto"]
_SECONDS = 30
_OVERDUE_SECONDS = 3 * DAY


class Change(NamedTuple):
    text: str
    apply: Callable[[], object]


def _name() -> str:
    """Name the job. Each Hermes folder has its own."""
    return "hermes-tui-keep" + (f"-{name_for(hermes_root())[:8]}" if len(installation_roots()) > 1 else "")


def _run(*words: str, stdin: bytes = b"") -> bytes:
    try:
        variables = os.environ | {"LC_ALL": "C"}
        return subprocess.run(
            words, input=stdin, env=variables, capture_output=True, timeout=_SECONDS, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        reason = os.fsdecode(getattr(error, "stderr", None) or b"").strip() or error
        raise UserError(_("“{command}” failed: {reason}").format(command=shlex.join(words), reason=reason)) from error


def _succeeds(*words: str) -> bool:
    # Without pipes: a service that the command starts may inherit them, and on Windows no timeout ends that wait.
    with suppress_and_log(OSError, subprocess.SubprocessError):
        return not subprocess.call(words, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, timeout=_SECONDS)
    return False


def _words(launch: Launch) -> list[str]:
    variables = launch.variables | {"HERMES_HOME": str(hermes_root())}
    words = ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items()), *launch.program, *_ARGUMENTS]
    if any("\n" in word for word in words):
        raise UserError(_("A daily job cannot have a line break in a path."))
    return words


def _launch_in(words: list[str]) -> Launch:
    """The reverse of `_words`."""
    variables = dict(word.split("=", 1) for word in words if re.match(r"[A-Z_]+=", word))
    return Launch(words[1 + len(variables) : -len(_ARGUMENTS)] or [""], variables)


def _unit(kind: str) -> Path:
    return settings_file().parents[1] / "systemd" / "user" / f"{_name()}.{kind}"


def _units(launch: Launch) -> dict[Path, str]:
    quoted = (re.sub(r"[%$]", r"\g<0>\g<0>", re.sub(r'["\\]', r"\\\g<0>", word)) for word in _words(launch))
    command, about = " ".join(f'"{word}"' for word in quoted), "[Unit]\nDescription=Copy new history for hermes-tui\n"
    timing = "OnCalendar=daily\nRandomizedDelaySec=10min\nPersistent=true"
    return {
        _unit("service"): f"{about}\n[Service]\nType=oneshot\nNice=10\nExecStart={command}\n",
        _unit("timer"): f"{about}\n[Timer]\n{timing}\n\n[Install]\nWantedBy=timers.target\n",
    }


def _unit_text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.exists() else ""


def _timer_is_on() -> bool:
    if not _unit("timer").exists():
        return False
    is_linked = os.path.lexists(_unit("timer").parent / "timers.target.wants" / _unit("timer").name)
    # Without a login session, systemd cannot be asked.
    return _succeeds("systemctl", "--user", "is-active", _unit("timer").name) if _has_systemd() else is_linked


def _has_systemd() -> bool:
    return _succeeds("systemctl", "--user", "show-environment")


def _added_mark() -> Path:
    return records_folder() / "job-added"


def _note_change(*, added: bool) -> None:
    """Start the clock by which a new job becomes overdue, or forget the runs of one that is removed."""
    with suppress_and_log(OSError):
        make_private_file(_added_mark()).touch() if added else shutil.rmtree(records_folder())


def _add_timer(units: dict[Path, str]) -> None:
    for path, text in units.items():
        make_private_file(path).write_bytes(os.fsencode(text))
    _run("systemctl", "--user", "daemon-reload")
    _run("systemctl", "--user", "enable", "--now", _unit("timer").name)
    _note_change(added=True)


def _remove_timer() -> None:
    timer = _unit("timer")
    _succeeds("systemctl", "--user", "disable", "--now", timer.name)
    for path in (timer.parent / "timers.target.wants" / timer.name, timer, _unit("service")):
        path.unlink(missing_ok=True)
    _succeeds("systemctl", "--user", "daemon-reload")
    _note_change(added=False)


def _crontab() -> list[str]:
    """Read the crontab. Only one that is known to be missing counts as empty, or ours would replace the user's."""
    if not shutil.which("crontab"):
        return []
    try:
        return [os.fsdecode(line) for line in _run("crontab", "-l").splitlines()]
    except UserError as error:
        if re.search("no crontab for|can't open .*No such file", str(error)):
            return []
        raise


def _is_ours(line: str) -> bool:
    return line.endswith(f" # {_name()}")


def _cron_line() -> str | None:
    return next((line for line in _crontab() if _is_ours(line) and not line.lstrip().startswith("#")), None)


def _put_cron_line(new: str | None) -> None:
    if lines := [*(line for line in _crontab() if not _is_ours(line)), *filter(None, [new])]:
        _run("crontab", "-", stdin=os.fsencode("".join(f"{line}\n" for line in lines)))
    else:
        _run("crontab", "-r")
    _note_change(added=new is not None)


def _timing_and_command(line: str) -> list[str]:
    return re.split(r"\s+(?=/usr/bin/env )", line.removesuffix(f" # {_name()}"), maxsplit=1)


def installed_job() -> Launch | None:
    """Find the job as the system has it now."""
    if sys.platform == "win32":
        return Launch.of_this_program() if _succeeds("schtasks", "/Query", "/TN", _name()) else None
    with suppress_and_log(UserError, OSError, ValueError):
        if _timer_is_on():
            command = _unit_text(_unit("service")).partition("ExecStart=")[2].partition("\n")[0]
            return _launch_in(shlex.split(re.sub(r"([%$])\1", r"\1", command)))
        if line := _cron_line():
            return _launch_in(shlex.split(_timing_and_command(line)[-1].replace("\\%", "%")))
    return None


def is_overdue() -> bool:
    """Say whether the job has not run for days since it was added."""
    run = last_run(None)
    with suppress_and_log(OSError):
        return time.time() - max(_added_mark().stat().st_mtime, run.time if run else 0) > _OVERDUE_SECONDS
    return False


def adding_job(launch: Launch, remark: Callable[[str], object]) -> list[Change]:
    """Give what has to change. `remark` gets what the user has to know or do."""
    if sys.platform == "win32":
        command = subprocess.list2cmdline([*launch.program, *_ARGUMENTS])
        task = typed_command(["schtasks", "/Create", "/F", "/SC", "DAILY", "/TN", _name(), "/TR", command])
        if not installed_job():
            remark(_("For a daily job, run: {command}").format(command=task))
        return []
    existing = None
    with suppress_and_log(UserError):
        existing = _cron_line()
    if not existing and (_has_systemd() or _timer_is_on()):
        units = _units(launch)
        if all(_unit_text(path) == text for path, text in units.items()) and _timer_is_on():
            return []
        remark(_("The timer runs while you are logged in. After “loginctl enable-linger” it always does."))
        text = _("Add a daily systemd timer: {path}").format(path=shown_path(_unit("timer")))
        return [Change(text, partial(_add_timer, units))]
    command = shlex.join(_words(launch))
    if not shutil.which("crontab"):
        remark(_("There is neither systemd nor cron here. Have this run daily: {command}").format(command=command))
        return []
    # At this time of day the machine is on.
    timing = _timing_and_command(existing)[0] if existing else time.strftime("%M %H * * *")
    line = "{} {} # {}".format(timing, command.replace("%", "\\%"), _name())
    text = _("Add a daily line to your crontab: {line}").format(line=line)
    return [] if line == existing else [Change(text, partial(_put_cron_line, line))]


def removing_job(remark: Callable[[str], object]) -> list[Change]:
    changes = []
    if sys.platform == "win32":
        if installed_job():
            task = typed_command(["schtasks", "/Delete", "/F", "/TN", _name()])
            remark(_("To remove the daily job, run: {command}").format(command=task))
        return []
    if _unit("timer").exists() or _unit("service").exists():
        changes.append(Change(_("Remove {path}").format(path=shown_path(_unit("timer"))), _remove_timer))
    if any(map(_is_ours, _crontab())):
        changes.append(Change(_("Remove the daily line from your crontab"), partial(_put_cron_line, None)))
    return changes
