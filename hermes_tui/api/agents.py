"""What the front ends need to know of an agent: its name and size, how it resumes a chat, and when it deletes one."""

import time
from collections.abc import Sequence

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.storage import active_profile, all_profiles
from hermes_tui.config.profiles import NoProfile, Profile, demo_profiles, other_profiles, own_profile
from hermes_tui.errors import StoreError, UserError
from hermes_tui.index.catalogue import NOTHING, Condition
from hermes_tui.model.incoming import Retention
from hermes_tui.model.records import Conversation
from hermes_tui.readers.agents import AGENTS
from hermes_tui.system.folders import data_folder, shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import DAY, megabytes
from hermes_tui.text.i18n import _


def agent_title(profile: Profile) -> str:
    return AGENTS[profile.agent].title


def titles_of_others(profiles: Sequence[Profile]) -> str:
    return ", ".join(dict.fromkeys(agent_title(each) for each in profiles if each.is_foreign))


def profiles_beside(profile: Profile | None) -> list[Profile]:
    """List all profiles. The demo has its own, and never opens the user's."""
    return demo_profiles(profile.folder) if profile and profile.kind == "demo" else all_profiles()


def has_made_up_path(profile: Profile) -> bool:
    """Whether it came by a pull or a backup, and never had files here."""
    return profile.kind != "own" and not profile.exists and profile.database.is_relative_to(data_folder())


def shown_place(profile: Profile) -> str:
    return _("(only in the archive)") if has_made_up_path(profile) else shown_path(profile.folder)


def size_of(profile: Profile) -> int:
    """Give the bytes of an agent's own history."""
    if profile.is_foreign:
        watched = AGENTS[profile.agent].watched(profile)
        return sum(status.st_size for path, status in watched if path.startswith(str(profile.folder)))
    return profile.database.stat().st_size if profile.exists else 0


def first_keeping(archive: Archive) -> str | None:
    """Name the size of another agent's profile, and the way to stop keeping it. Ask before its first sync."""
    profile, file = archive.profile, archive.syncer.file
    state = archive.syncer.state()
    if not (profile.is_foreign and profile.exists and archive.is_keeping) or state.announced:
        return None
    with suppress_and_log(StoreError), file.writing(timeout=1):
        file.update_profile(state.number, announced=True)
    text = _("Keeping is on: the history of {agent} ({size}) is copied to {path}. “{command}” stops that.")
    command, size = f"hermes-tui -p {profile.name} keep off", megabytes(size_of(profile))
    said = text.format(agent=agent_title(profile), size=size, path=shown_path(file.path), command=command)
    return None if profile.kind == "demo" else said


def profile_for_new_chats(beside: Profile) -> Profile:
    """Give the profile in which a chat of another agent is carried on: Hermes' active one, or else our own."""
    if not beside.is_foreign:
        return beside
    if beside.kind == "demo":
        return demo_profiles(beside.folder)[0]
    with suppress_and_log(NoProfile):
        if (profile := active_profile()).exists:
            return profile
    return own_profile()


def resume_command(archive: Archive, family: Family) -> tuple[list[str], dict[str, str]]:
    """Give the command that resumes a chat in its own program, and the variables that it needs."""
    profile, agent = archive.profile, AGENTS[archive.profile.agent]
    session = family.lineage.sessions[family.root_id]
    name = session.session_key or session.id
    if profile.kind == "demo" or profile not in other_profiles():
        raise UserError(_("{agent} has no such profile on this machine.").format(agent=agent.title))
    is_gone = session.deleted or archive.records.session_row(session.id).version is None
    if is_gone or (agent.resumes_by_key and not session.session_key):
        raise UserError(_("{agent} no longer has this conversation to resume.").format(agent=agent.title))
    if name.startswith("-") or not all(each.isalnum() or each in "-_:.@+" for each in name):
        raise UserError(_("This id has characters that cannot be passed to {agent} safely.").format(agent=agent.title))
    is_usual = profile.name.endswith(":default") and profile.folder.name.strip(".").count(".") == 0
    return [*agent.resume, name], {} if is_usual else {agent.home_variable: str(profile.folder)}


WARNING_DAYS = 14


def retention_of(archive: Archive) -> Retention:
    try:
        with suppress_and_log(StoreError):
            return archive.syncer.reader.retention()
        return Retention()
    finally:
        archive.syncer.release()


def expires_at(conversation: Conversation, retention: Retention) -> float | None:
    """Give the time from which the agent may delete it, whether or not we hold it."""
    since: float | None = getattr(conversation, retention.counts_from)
    return None if retention.days is None or since is None else since + retention.days * DAY


def is_due(conversation: Conversation, retention: Retention) -> bool:
    moment = expires_at(conversation, retention)
    return moment is not None and moment <= time.time() + WARNING_DAYS * DAY


def expiring(archive: Archive) -> Condition:
    """Select the conversations that we do not keep, and that are due within the warning's days or overdue."""
    if not archive.catalogue.count(Condition("NOT copied")) or (retention := retention_of(archive)).days is None:
        return NOTHING
    return Condition(
        f"{retention.counts_from} <= ? AND NOT copied", (time.time() + (WARNING_DAYS - retention.days) * DAY,)
    )


def count_expiring(archive: Archive) -> int:
    return archive.run(lambda: archive.catalogue.count(expiring(archive) & Condition("NOT deleted")))
