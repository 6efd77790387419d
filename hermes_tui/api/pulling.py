"""Fetching what is new from the hermes-tui of another machine, through the system's `ssh`."""

import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import IO

from hermes_tui.api.backups import write_archive
from hermes_tui.api.importing import ImportReport
from hermes_tui.api.machines import Seen, Source, machine_name, machines, merge_backup
from hermes_tui.archive.backup import MAGIC
from hermes_tui.errors import ReportProgress, UsageError, UserError, unreported
from hermes_tui.readers.hermes.importers import inputs
from hermes_tui.readers.hermes.importers.inputs import SPARE_BYTES, require_room, room_to_unpack
from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import one_line

# A command that is run through ssh often lacks ~/.local/bin in its PATH.
_USUAL_COMMANDS = ("hermes-tui", "~/.local/bin/hermes-tui")
_WRONG_USAGE, _NOT_FOUND = 2, 127
_MOST_CHATTER = 2**16
"""Of what a login script prints before the answer, and of what is said on standard error."""
_MOST_REQUEST = 2**20


def serve(request: IO[bytes], answer: IO[bytes]) -> list[str]:
    """Answer a pull. Returns what could not be synced."""
    try:
        known = [Seen(str(uid), *map(int, (a, b, c))) for uid, a, b, c in json.loads(request.read(_MOST_REQUEST))]  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(_("“keep serve” is for “keep pull” on another machine to run.")) from error
    return write_archive(answer, known=known)


def pulled_hosts() -> dict[str, str]:
    """Give the host of each machine that has been pulled, by the machine's name."""
    return {profile.name.rpartition("@")[2]: seen.host for profile, seen in machines().items() if seen.host}


def _name_of(host: str) -> str:
    return re.sub(r"[^a-z0-9_.]+", "-", host.removeprefix("ssh://").rpartition("@")[2].lower()).strip("-._")[:64]


def _quoted(command: str) -> str:
    """Spell a path for the shell there, which is the one that knows what `~` is."""
    return f"~/{shlex.quote(command[2:])}" if command.startswith("~/") else shlex.quote(command)


def _run(arguments: list[str], folder: Path, tell: Callable[[str], object] | None, progress: ReportProgress) -> int:
    """Run ssh with its streams in files, which are watched so that neither grows without end."""
    answer, remarks = (make_private_file(folder / name) for name in ("answer", "remarks"))
    with (folder / "request").open("rb") as request, answer.open("wb") as out, remarks.open("wb") as err:
        # Without `tell` the terminal is the app's, and nothing may ask a question on it.
        process = subprocess.Popen(arguments, stdin=request, stdout=out, stderr=err, start_new_session=tell is None)
    try:
        waits = 0
        with remarks.open(errors="replace", encoding="utf-8") as said:
            while process.returncode is None:
                with suppress_and_log(subprocess.TimeoutExpired):
                    process.wait(0.05)
                progress(0, 0)
                if answer.stat().st_size > inputs.MOST_UNPACKED_BYTES or remarks.stat().st_size > _MOST_CHATTER:
                    raise UserError(_("It sent too much data to be a history."))
                require_room(folder.parent, SPARE_BYTES // 2)
                # A login that waits may be saying what it waits for.
                if tell and (waits := waits + 1) > 40 and process.returncode is None and (text := said.read()):
                    tell(text.strip())
        return process.returncode
    finally:
        process.kill()
        process.wait()


def _failure(host: str, status: int, said: str) -> str:
    if status == _NOT_FOUND:
        return _("hermes-tui was not found on {host}. Give its path there with --command.").format(host=host)
    if status == _WRONG_USAGE and "serve" in said:
        return _("The hermes-tui on {host} is too old to be pulled from. Upgrade it.").format(host=host)
    return sentences(_("Nothing came from {host}.").format(host=host), one_line(said[-1000:], 1000))


def pull(
    host: str,
    command: str | None = None,
    machine: str | None = None,
    progress: ReportProgress = unreported,
    tell: Callable[[str], object] | None = None,
) -> ImportReport:
    """File the host's own profiles as `PROFILE@MACHINE`. Only with `tell` may ssh ask for a password."""
    if not host or host.startswith("-") or not host.isprintable() or " " in host:
        raise UsageError(_("“{name}” is not a host.").format(name=one_line(host)))
    if (ssh := shutil.which("ssh")) is None:
        raise UserError(_("Pulling needs the program ssh, which is not on the PATH."))
    every = [(profile.name.rpartition("@")[2], seen) for profile, seen in machines().items()]
    named = machine and machine_name(machine)
    machine = named or next((name for name, seen in every if seen.host == host), None) or machine_name(_name_of(host))
    known = [seen for name, seen in every if name == machine]
    if not named and (other := next((each.host for each in known if each.host not in ("", host)), None)):
        message = _("“{machine}” is the name of {other} here. Give --as with that name or another.")
        raise UserError(message.format(machine=machine, other=other))
    remembered = [each.command for each in known if each.host == host]
    report, options = ImportReport(), ["-T", *([] if tell else ["-o", "BatchMode=yes"])]
    try:
        with room_to_unpack(0) as folder:
            make_private_file(folder / "request").write_text(json.dumps([each[:4] for each in known]))
            for program in [command] if command else dict.fromkeys([*remembered, *_USUAL_COMMANDS]):
                status = _run([ssh, *options, host, _quoted(program), "keep", "serve"], folder, tell, progress)
                if status != _NOT_FOUND:
                    break
            said = (folder / "remarks").read_text(encoding="utf-8", errors="replace").strip()
            with (folder / "answer").open("rb") as answer:
                start = answer.read(_MOST_CHATTER).find(MAGIC)
            if start < 0:
                raise UserError(_failure(host, status, said))
            merge_backup(Source(folder / "answer", host, start + len(MAGIC), machine, host, program), report, progress)
    except inputs.BadInput as error:
        raise UserError(f"{host}: {error}") from error
    if status:
        report.show_error(f"{host}: {said[-1000:]}")
    return report
