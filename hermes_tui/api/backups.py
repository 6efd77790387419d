"""Writing a backup of all profiles, and pulling another machine's through the system's `ssh`. Both are one stream."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from math import inf
from pathlib import Path
from tempfile import mkstemp
from typing import IO

from hermes_tui.api.archive import Archive, notes_file_for
from hermes_tui.api.importing import ImportReport
from hermes_tui.api.machines import PullCursor, Source, machine_name, machines, merge_backup
from hermes_tui.api.storage import all_profiles, is_in_archive
from hermes_tui.archive.backup import MAGIC, VERSION, FrameWriter, Start, add_profile
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.reading import Records
from hermes_tui.errors import ReportProgress, StoreError, UsageError, UserError, unreported
from hermes_tui.notes import backup as notes_backup
from hermes_tui.notes.notes import Notes
from hermes_tui.readers.agents import AGENTS
from hermes_tui.readers.hermes import inputs
from hermes_tui.readers.hermes.inputs import SPARE_BYTES, BadInput, abandoned, require_room, room_to_unpack
from hermes_tui.sync.receiving import parts_of
from hermes_tui.system.folders import cannot_write, data_folder, make_private_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import one_line

_UNFINISHED = ".hermes-tui-backup-"


def write_backup_stream(
    stream: IO[bytes], progress: ReportProgress = unreported, known: Sequence[PullCursor] | None = None
) -> list[str]:
    """Sync, and write everything; or for a pull, what is new since `known` in this machine's own profiles.

    Returns a sentence for each profile that could not be brought up to date.
    """
    problems: list[str] = []
    held = (each for each in all_profiles() if (each.agent == "hermes" and each.exists) or is_in_archive(each))
    with ExitStack() as stack:
        archives = [stack.enter_context(closing(Archive(profile, read_only=True))) for profile in held]
        for archive in (each for each in archives if each.profile.exists):
            try:
                archive.syncer.refresh(progress, backlog=inf)
                problems += filter(None, [archive.damage_report()])
            except StoreError as error:
                problems.append(str(error))
        if reason := next((each.syncer.file.no_room for each in archives if each.syncer.file.no_room), None):
            raise UserError(reason)
        _write(FrameWriter(stream), archives, progress, known)
    with closing(notes_file_for(None)) as notes:
        if known is None and notes.path.exists() and notes.read("PRAGMA quick_check(1)") != [("ok",)]:
            problems.append(_("{path} cannot be read, so tags and pins may be missing.").format(path=notes.path))
    return problems


def _write(
    frames: FrameWriter, archives: Sequence[Archive], progress: ReportProgress, known: Sequence[PullCursor] | None
) -> None:
    names = {archive.records.profile: archive.profile.name for archive in archives}
    folder = archives[0].path.parent if archives else data_folder()
    with closing(ArchiveFile(folder)) as file, closing(notes_file_for(None)) as notes, file.transaction():
        rows = [row for row in file.profiles() if known is None or row.kind != "machine"]
        if not rows:
            raise UserError(_("There is no history on this machine."))
        frames.add("start", *Start(VERSION, uid := file.uid(), [row.number for row in rows]))
        since = {(each.number, each.epoch): each.change for each in known or () if each.archive == uid}
        done, total = 0, file.query("SELECT count(*) FROM sessions")[0][0]
        for row in rows:
            records, name = Records(file, row.number, AGENTS[row.agent].columns_of), names.get(row.number, row.name)
            name = f"{name}~{row.number}" if row.number not in names and name in names.values() else name
            own = notes_backup.notes_of(notes, row.notes_key, marks_only=known is not None)
            for _session in add_profile(frames, records, name, own, since.get((row.number, row.epoch), -1)):
                progress(done := done + 1, total)
        frames.add("preferences", notes_backup.preferences_of(notes) if known is None else {})
        if file.is_damaged:
            raise UserError(_("{path} is damaged. Run this again, which repairs it first.").format(path=file.path))
    frames.finish()


def is_backup(path: Path) -> bool:
    with suppress_and_log(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return False


def write_backup(path: Path, progress: ReportProgress = unreported) -> list[str]:
    """Write a backup, and put it in place once it has been read back. Only an earlier backup is replaced."""
    path = Path(os.path.realpath(path))
    if path.exists() and not (is_backup(path) or (path.is_file() and not path.stat().st_size)):
        raise UserError(_("{path} exists and is no backup, so it is not replaced.").format(path=path))
    try:
        for scrap in abandoned(path.parent, _UNFINISHED):
            scrap.unlink(missing_ok=True)
        handle, name = mkstemp(".part", f"{_UNFINISHED}{os.getpid()}-", path.parent)
        try:
            with open(handle, "wb") as stream:
                problems = write_backup_stream(stream, progress)
                os.fsync(handle)
            for _part in parts_of(Path(name), len(MAGIC)):
                pass
            os.replace(name, path)
        finally:
            Path(name).unlink(missing_ok=True)
    except (OSError, BadInput) as error:
        raise cannot_write(path, error) from error
    with closing(notes_file_for(None)) as file:
        Notes(file, "").remember_path("backups", path)
    return problems


# A command that is run through ssh often lacks ~/.local/bin in its PATH.
_USUAL_COMMANDS = ("hermes-tui", "~/.local/bin/hermes-tui")
_WRONG_USAGE, _NOT_FOUND = 2, 127
_MOST_OTHER_OUTPUT = 2**16
"""Of what a login script prints before the answer, and of what is said on standard error."""
_MOST_REQUEST = 2**20


def serve(request: IO[bytes], answer: IO[bytes]) -> list[str]:
    """Answer a pull. Returns what could not be synced."""
    try:
        known = [PullCursor(str(uid), *map(int, (a, b, c))) for uid, a, b, c in json.loads(request.read(_MOST_REQUEST))]  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(_("“keep serve” is for “keep pull” on another machine to run.")) from error
    return write_backup_stream(answer, known=known)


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
                if answer.stat().st_size > inputs.MOST_UNPACKED_BYTES or remarks.stat().st_size > _MOST_OTHER_OUTPUT:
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
                start = answer.read(_MOST_OTHER_OUTPUT).find(MAGIC)
            if start < 0:
                raise UserError(_failure(host, status, said))
            merge_backup(Source(folder / "answer", host, start + len(MAGIC), machine, host, program), report, progress)
    except inputs.BadInput as error:
        raise UserError(f"{host}: {error}") from error
    if status:
        report.show_error(f"{host}: {said[-1000:]}")
    return report
