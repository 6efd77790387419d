"""When appending to a session would harm someone's history."""

import os
import re
import secrets
import sys
import time
from collections.abc import Callable, Sequence

from hermes_tui.model.appending import WriteBlocker
from hermes_tui.readers.database import Cells
from hermes_tui.readers.hermes.schema import Schema
from hermes_tui.system import log
from hermes_tui.system.processes import is_running
from hermes_tui.text.i18n import _

RunSql = Callable[[str, Sequence[object]], list[Cells]]
_FILLED_BY_US = {"sessions": {"id", "source", "started_at"}, "messages": {"session_id", "role", "timestamp"}}
_SHARED_FILE_SYSTEMS = ("nfs", "cifs", "smb", "9p", "virtiofs", "vboxsf", "drvfs", "fuse.sshfs", "fuse.rclone")
_WINDOWS_SHARE = re.compile(r"\\\\(?![?.]\\(?!UNC\\))", re.IGNORECASE)


def shared_file_system(path: str, mounts_file: str = "/proc/self/mounts") -> str | None:
    """Name a path's file system if SQLite's locks fail across it. That is known on Linux and Windows."""
    if _WINDOWS_SHARE.match(path):  # The real path of a mapped drive is one too, and so is WSL's.
        return "smb"
    try:
        with open(mounts_file, encoding="utf-8", errors="replace") as mounts:
            entries = [line.split()[1:3] for line in mounts]
        entries = [[folder.replace("\\040", " "), kind] for folder, kind in entries]
    except OSError as error:
        log.handled(error)
        return None
    above = [
        (len(folder), order, kind)
        for order, (folder, kind) in enumerate(entries)
        if (path + "/").startswith(folder.rstrip("/") + "/")
    ]
    kind = max(above)[2] if above else ""
    return kind if kind.startswith(_SHARED_FILE_SYSTEMS) else None


def _pid_namespace() -> str:
    with log.suppress_and_log(OSError):
        return str(os.stat("/proc/self/ns/pid").st_ino)
    return ""


def lease_holder() -> str:
    """Make up a name for one turn's lease, in Hermes' form."""
    namespace = _pid_namespace()
    return f"pid={os.getpid()}{namespace and f':pidns={namespace}'}:turn={secrets.token_hex(8)}:platform=hermes-tui"


def _is_abandoned(holder: object) -> bool:
    """Whether a lease's process has died. A pid from another namespace, or from an unnamed one, tells nothing."""
    fields = dict(field.partition("=")[::2] for field in str(holder).split(":"))
    pid, namespace = fields.get("pid", ""), _pid_namespace()
    if sys.platform == "linux" and not (namespace and fields.get("pidns") == namespace):
        return False
    return re.fullmatch(r"[1-9][0-9]{0,8}", pid) is not None and not is_running(int(pid))


def schema_hazard(schema: Schema) -> WriteBlocker | None:
    """Find what rules out adding rows anywhere in this file."""
    if "messages_fts_cjk_insert" in schema.objects:
        return WriteBlocker(_("This database uses Hermes' cjk_unicode61 tokenizer, which only Hermes can load."), False)
    for table, filled in _FILLED_BY_US.items():
        if unknown := sorted(schema.mandatory[table] - filled):
            message = _("This database requires a column that hermes-tui does not know: {column}.")
            return WriteBlocker(message.format(column=f"{table}.{unknown[0]}"), False)
    return None


def session_hazard(query: RunSql, schema: Schema, chain: Sequence[str], holder: str = "") -> WriteBlocker | None:
    """Find what rules out appending to the last session of `chain` right now. `holder` is our own lease."""
    tip, now, marks = chain[-1], time.time(), ",".join("?" * len(chain))
    rows = query(
        f"SELECT {schema.select('sessions', 'end_reason handoff_state chat_id')} FROM sessions WHERE id = ?", [tip]
    )
    if not rows:
        return WriteBlocker(_("The session's own row is missing from the database."), True)
    end_reason, handoff, chat_id = rows[0]
    if end_reason == "compression":
        return WriteBlocker(_("The session ended by compression, so Hermes would never see a turn added to it."), True)
    if handoff in ("pending", "running"):
        return WriteBlocker(_("Hermes is handing this conversation over to another platform."), True)
    for table, key, reason in (
        ("session_turn_leases", "conversation_id", _("Hermes is working here, and holds the turn lease.")),
        ("compression_locks", "session_id", _("Hermes is compressing this conversation.")),
    ):
        select = f"SELECT holder FROM {table} WHERE {key} IN ({marks}) AND expires_at > ?"
        holders = query(select, [*chain, now]) if table in schema.objects else []
        if any(other != holder and not _is_abandoned(other) for (other,) in holders):
            return WriteBlocker(reason, True)
    for table, key in (("session_admissions", "target_session_id"), ("worker_executions", "session_id")):
        select = f"SELECT 1 FROM {table} WHERE {key} IN ({marks}, ?) AND status <> 'terminal' LIMIT 1"
        if table in schema.objects and query(select, [*chain, chat_id]):
            return WriteBlocker(_("Hermes' gateway has a turn queued for this conversation."), True)
    return None
