"""Finds each agent's profiles by its own rules, and ours."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from hermes_tui.config.files import read_config_text
from hermes_tui.errors import UserError
from hermes_tui.system.folders import data_folder, shown_path
from hermes_tui.system.log import handled
from hermes_tui.text.i18n import _

DATABASE_NAME = "state.db"
OWN_PREFIX = "own:"
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


class Profile(NamedTuple):
    """One history of one agent on one machine."""

    name: str
    database: Path
    """For another agent, the folder of its history, inside its home."""
    kind: Literal["hermes", "own", "demo", "file", "other", "machine"]
    agent: str = "hermes"

    @property
    def is_foreign(self) -> bool:
        """Whether its files have a format that we only read, so that no turn or title can be added to them."""
        return self.agent != "hermes"

    @property
    def folder(self) -> Path:
        return self.database.parent

    @property
    def exists(self) -> bool:
        return os.path.exists(self.database)

    @property
    def location(self) -> bytes:
        return os.fsencode(os.path.realpath(self.database))

    @property
    def file_id(self) -> int:
        """The database's inode, which changes when it is replaced. Zero if there is none."""
        try:
            return os.stat(self.database).st_ino % 2**63
        except OSError:
            return 0


class NoProfile(UserError):
    """There is no history on this machine yet."""


def _platform_default() -> Path:
    dotted = Path.home() / ".hermes"
    if sys.platform == "win32":
        local = Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local") / "hermes"
        return dotted if dotted.is_dir() and not local.is_dir() else local
    return dotted


def _hermes_home() -> Path | None:
    return next(iter(_from_variable("HERMES_HOME")), None)


def hermes_root() -> Path:
    default, home = _platform_default(), _hermes_home()
    if home is None or home.resolve().is_relative_to(default.resolve()):
        return default
    return home.parent.parent if home.parent.name == "profiles" else home


def installation_roots() -> list[Path]:
    """List where Hermes' installer may have put programs: HERMES_HOME can have been pointed elsewhere since."""
    return list(dict.fromkeys((hermes_root(), _platform_default())))


def _named_folders(parent: Path) -> list[Path]:
    try:
        folders = sorted(parent.iterdir())
    except OSError as error:
        handled(error)
        return []
    return [
        folder
        for folder in folders
        if _NAME.fullmatch(folder.name)
        and os.path.isdir(folder)
        and not os.path.exists(parent / ".deleted" / folder.name)
    ]


def own_profile(name: str = "default") -> Profile:
    if not _NAME.fullmatch(name):
        raise UserError(_("“{name}” is not a profile name: use a-z, 0-9, - and _.").format(name=name))
    if sys.platform == "win32" and re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name):
        raise UserError(_("Windows keeps the name “{name}” for a device.").format(name=name))
    return Profile(OWN_PREFIX + name, data_folder() / "profiles" / name / DATABASE_NAME, "own")


def _from_variable(name: str) -> list[Path]:
    value = os.environ.get(name, "").strip()
    return [Path(os.path.abspath(os.path.expanduser(value)))] if value else []


def demo_profiles(folder: Path) -> list[Profile]:
    other = Profile("claude-code:demo", folder / "projects", "demo", "claude-code")
    return [Profile("demo", folder / DATABASE_NAME, "demo"), other]


def _openclaw_homes() -> list[Path]:
    """List OpenClaw's folders, also under its earlier names and as `hermes claw cleanup` renames them."""
    parent = next(iter(_from_variable("OPENCLAW_HOME")), Path.home())
    homes = [each for name in (".openclaw", ".clawdbot", ".moltbot") for each in sorted(parent.glob(f"{name}*"))]
    return [*_from_variable("OPENCLAW_STATE_DIR"), *sorted(homes, key=lambda each: ".pre-migration" in each.name)]


def other_profiles() -> list[Profile]:
    """List the other agents' homes. The one that the agent itself would use is its `default`."""
    homes = {
        ("claude-code", "projects"): [*_from_variable("CLAUDE_CONFIG_DIR"), Path.home() / ".claude"],
        ("codex", "sessions"): [*_from_variable("CODEX_HOME"), Path.home() / ".codex"],
        ("openclaw", "agents"): _openclaw_homes(),
    }
    found: dict[str, Profile] = {}
    for (agent, history), folders in homes.items():
        for home in (each for each in folders if os.path.isdir(each / history)):
            named = re.match(r"\.openclaw-([\w-]+)", home.name)
            own_name = re.sub(r"[^a-z0-9_]+", "-", home.name.lower()).strip("-")
            names = (named[1].lower() if named else "default", own_name, f"{own_name}-{len(found)}")
            name = next(f"{agent}:{each}" for each in names if f"{agent}:{each}" not in found)
            profile = Profile(name, home / history, "other", agent)
            if all(each.location != profile.location for each in found.values()):
                found[name] = profile
    return [*found.values()]


def found_profiles() -> list[Profile]:
    """List the profiles whose folders are on this machine."""
    return [*hermes_profiles(), *other_profiles()]


def hermes_profiles() -> list[Profile]:
    """List those in Hermes' format: its own, and ours."""
    root = hermes_root()
    found = [Profile("default", root / DATABASE_NAME, "hermes")] if os.path.isdir(root) else []
    found += [
        Profile(folder.name, folder / DATABASE_NAME, "hermes")
        for folder in _named_folders(root / "profiles")
        if folder.name != "default"
    ]
    return found + [own_profile(folder.name) for folder in _named_folders(data_folder() / "profiles")]


def named_profile(name: str, known_profiles: Callable[[], list[Profile]] = found_profiles) -> Profile:
    name = name.strip().lower()
    if name.startswith(OWN_PREFIX) and "@" not in name:
        return own_profile(name.removeprefix(OWN_PREFIX))
    profiles = known_profiles()
    for wanted in (name, OWN_PREFIX + name, f"{name}:default"):
        for profile in profiles:
            if profile.name == wanted:
                return profile
    known = ", ".join(profile.name for profile in profiles) or _("none")
    raise UserError(_("There is no profile “{name}” (profiles found: {known}).").format(name=name, known=known))


def active_hermes_profile(known_profiles: Callable[[], list[Profile]] = found_profiles) -> Profile:
    """Give the profile that Hermes would open, whether or not it has a database."""
    home, root = _hermes_home(), hermes_root()
    if home is not None and home.parent.name == "profiles":
        return Profile(home.name, home / DATABASE_NAME, "hermes")
    name = read_config_text(root / "active_profile").strip().lower()
    if name in ("", "default"):
        return Profile("default", (home or root) / DATABASE_NAME, "hermes")
    return named_profile(name, known_profiles)


def no_history_in(default: Profile) -> NoProfile:
    message = _("No Hermes history was found in {folder}. Try --demo, --db FILE or HERMES_HOME.")
    others = ", ".join(each.name for each in other_profiles())
    hint = _("To read {profiles}, add --all-profiles or --profile.").format(profiles=others) if others else ""
    return NoProfile(f"{message.format(folder=shown_path(default.folder))} {hint}".strip())


def profile_of_file(file: str) -> Profile:
    path = Path(os.path.abspath(os.path.expanduser(file)))
    if os.path.isdir(path):
        path /= DATABASE_NAME
    for profile in hermes_profiles():
        if os.path.realpath(profile.database) == os.path.realpath(path):
            return profile
    return Profile(path.name, path, "file")
