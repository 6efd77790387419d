"""Plans setup's changes to the Hermes profiles and the daily job, and checks whether what it has set up is at work."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.api.setup import schedule
from hermes_tui.api.setup.schedule import Change, Launch, last_run
from hermes_tui.config.files import effective_config, read_config, table
from hermes_tui.config.profiles import Profile, found_profiles, hermes_root
from hermes_tui.config.pruning import PLUGIN, plugin_folder
from hermes_tui.errors import UserError
from hermes_tui.system.folders import cannot_write, make_private_file, shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.processes import ancestors_words
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _, sentences

_MANIFEST = f"name: {PLUGIN}\nversion: '1'\ndescription: Copies this profile's history to the archive of hermes-tui\n"
_SERVER_NAMES = ("history", "hermes-tui-history")
_ENTRY_FLAG = "--entry"
_ASKING_HOME = "${HERMES_HOME}"
_SERVING_SEVERAL = {"gateway", "serve", "dashboard", "tui_gateway.entry", "gateway.run"}
"""Hermes' commands that can act for several profiles in one process, whose HERMES_HOME is then only the first's."""
Edit = Callable[[str], str]


def hermes_profiles() -> list[Profile]:
    return [each for each in found_profiles() if each.kind == "hermes" and each.agent == "hermes"]


def installed_plugin(profile: Profile) -> Launch | None:
    """Give what the plugin starts, if Hermes loads it."""
    with suppress_and_log(UserError, OSError, ValueError, TypeError):
        folder = plugin_folder(profile.folder)
        launch = Launch(**json.loads((folder / "launch.json").read_bytes()))
        lists = table(effective_config(profile.folder).get("plugins"))
        is_on, is_off = (
            isinstance(names := lists.get(key), list) and PLUGIN in names for key in ("enabled", "disabled")
        )
        if is_on and not is_off and (folder / "__init__.py").exists() and (folder / "plugin.yaml").exists():
            return launch
    return None


def _servers(profile: Profile) -> dict[str, dict[str, Any]]:
    return {name: table(each) for name, each in table(read_config(profile.folder).get("mcp_servers")).items()}


def _mark(server: dict[str, Any]) -> str | None:
    words = server.get("args")
    return str(words[-1]) if isinstance(words, list) and words[-3:-1] == ["mcp", _ENTRY_FLAG] else None


def server_entry(profile: Profile) -> tuple[str, str] | None:
    """Give the name of our entry among the profile's MCP servers, and its mark."""
    with suppress_and_log(UserError):
        return next(((name, mark) for name, each in _servers(profile).items() if (mark := _mark(each))), None)
    return None


def profile_with_entry(mark: str) -> Profile:
    """Find the profile for which Hermes has started our MCP server: the one whose config.yaml has this mark.

    A clone has the same one until setup runs again. Then only HERMES_HOME can tell, and in doubt none is served.
    """
    if os.environ.get("HERMES_HOME") == _ASKING_HOME:  # Hermes leaves a variable that is not set.
        del os.environ["HERMES_HOME"]
    entries = {each: entry[0] for each in hermes_profiles() if (entry := server_entry(each)) and entry[1] == mark}
    if len(entries) == 1:
        return next(iter(entries))
    home = os.path.realpath(os.environ.get("HERMES_HOME") or hermes_root())
    asking = {table(_servers(each)[name].get("env")).get("HERMES_HOME") for each, name in entries.items()}
    if asking == {_ASKING_HOME} and _SERVING_SEVERAL.isdisjoint(ancestors_words(2)):
        for profile in (each for each in entries if os.path.realpath(each.folder) == home):
            return profile
    raise UserError(_("It is not certain which Hermes profile started this server. Run “hermes-tui setup”."))


def _listing(key: str, *, listed: bool) -> Edit:
    def edit(text: str) -> str:
        from hermes_tui.api.setup.config_text import value_at, with_value

        if not isinstance(names := value_at(text, ["plugins", key]) or [], list):
            if listed:
                raise ValueError(key)
            return text
        if (PLUGIN in names) == listed:
            return text
        return with_value(
            text, ["plugins", key], [*names, PLUGIN] if listed else [n for n in names if n != PLUGIN] or None
        )

    return edit


def _serving(name: str, server: dict[str, Any] | None) -> Edit:
    from hermes_tui.api.setup.config_text import with_value

    return lambda text: with_value(text, ["mcp_servers", name], server)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


def _replace(path: Path, data: bytes) -> None:
    """Replace a file atomically, since Hermes may read it at any moment. Links, mode and owner stay."""
    with _writing(path):
        target = make_private_file(Path(os.path.realpath(path)))
        handle, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(handle, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(handle)
            shutil.copymode(target, temporary)
            with suppress_and_log(AttributeError, PermissionError):
                os.chown(temporary, target.stat().st_uid, target.stat().st_gid)
            os.replace(temporary, target)
        finally:
            Path(temporary).unlink(missing_ok=True)


def _edited(profile: Profile, edit: Edit) -> tuple[str, str]:
    """Give config.yaml's text before and after."""
    import yaml

    path = profile.folder / "config.yaml"
    read_config(profile.folder)  # It says what is wrong with the file, without quoting a key.
    try:
        before = path.read_bytes().decode() if path.exists() else ""
        return before, edit(before)
    except (ValueError, yaml.YAMLError):
        message = _(
            "{path} cannot be changed safely. It must be UTF-8, with plain lists under plugins, and no alias there."
        )
        raise UserError(message.format(path=path)) from None


def _config_change(profile: Profile, what: str, edit: Edit) -> list[Change]:
    path = profile.folder / "config.yaml"

    def apply() -> None:
        if (text := _edited(profile, edit)[1]) or path.is_symlink():
            _replace(path, text.encode())
        else:
            path.unlink(missing_ok=True)

    before, after = _edited(profile, edit)
    return [Change(f"{shown_path(path)}: {what}", apply)] * (before != after)


def _write_plugin(profile: Profile, files: dict[Path, bytes]) -> None:
    for path, data in files.items():
        _replace(path, data)
    with suppress_and_log(AttributeError, OSError):  # Root may set up a profile that Hermes runs as another user.
        owner, folder = profile.folder.stat(), plugin_folder(profile.folder)
        for path in (folder.parent, folder, *files) if os.geteuid() == 0 else ():
            os.chown(path, owner.st_uid, owner.st_gid)


def adding_plugin(profile: Profile, launch: Launch) -> list[Change]:
    folder = plugin_folder(profile.folder)
    files = {
        folder / "launch.json": json.dumps(launch._asdict(), indent=2).encode() + b"\n",
        folder / "__init__.py": Path(__file__).with_name("plugin.py").read_bytes(),
        folder / "plugin.yaml": _MANIFEST.encode(),
    }
    with _writing(folder):
        files = {path: data for path, data in files.items() if not path.exists() or path.read_bytes() != data}
    text = _("Update the plugin {path}") if folder.exists() else _("Add the plugin {path}")
    return [
        *[Change(text.format(path=shown_path(folder)), partial(_write_plugin, profile, files))] * bool(files),
        *_config_change(profile, _("add hermes-tui to plugins.enabled"), _listing("enabled", listed=True)),
        *_config_change(profile, _("take hermes-tui out of plugins.disabled"), _listing("disabled", listed=False)),
    ]


def adding_server(profile: Profile, launch: Launch, marks_in_use: Sequence[str]) -> list[Change]:
    """Plan the MCP server's entry. What the user has added to ours stays."""
    servers = _servers(profile)
    name, mark = server_entry(profile) or (next((each for each in _SERVER_NAMES if each not in servers), PLUGIN), "")
    mark = mark if mark and mark not in marks_in_use else f"p{os.urandom(6).hex()}"
    old = servers.get(name, {})
    server = old | {
        "command": launch.program[0],
        "args": [*launch.program[1:], "mcp", _ENTRY_FLAG, mark],
        "env": table(old.get("env")) | launch.variables | {"HERMES_HOME": _ASKING_HOME},
    }
    text = _("give this profile its own history, as mcp_servers.{name}").format(name=name)
    return _config_change(profile, text, _serving(name, server))


def _remove_plugin(folder: Path) -> None:
    with _writing(folder):
        folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    with suppress_and_log(OSError):
        folder.parent.rmdir()


def removing_plugin(profile: Profile) -> list[Change]:
    folder = plugin_folder(profile.folder)
    return [
        Change(_("Remove {path}").format(path=shown_path(folder)), partial(_remove_plugin, folder))
    ] * folder.exists()


def removing_config(profile: Profile) -> list[Change]:
    changes = _config_change(profile, _("take hermes-tui out of plugins.enabled"), _listing("enabled", listed=False))
    if entry := server_entry(profile):
        changes += _config_change(
            profile, _("remove mcp_servers.{name}").format(name=entry[0]), _serving(entry[0], None)
        )
    return changes


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Each costs only its own profile, or the job."""

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.problems += [str(error)] * (str(error) not in self.problems)

    def apply(self) -> list[str]:
        """Make the changes, and give what went wrong."""
        problems = []
        for change in self.changes:
            try:
                change.apply()
            except (UserError, OSError) as error:
                problems.append(str(error))
        return problems


def setting_up(chosen: Profile | None = None, *, mcp: bool = False, daily: bool = True) -> Plan:
    """Plan for one Hermes profile, or all. One that has our MCP entry keeps it."""
    plan, launch, found = Plan(), Launch.of_this_program(), hermes_profiles()
    entries = {each: entry for each in found if (entry := server_entry(each))}
    for at, profile in enumerate(found):
        if chosen in (None, profile):
            with plan.noting_problems():
                plan.changes += adding_plugin(profile, launch)
            if mcp or profile in entries:
                others = [each for each in found if each != profile] if chosen else found[:at]
                marks = [entries[each][1] for each in others if each in entries]
                with plan.noting_problems():
                    plan.changes += adding_server(profile, launch, marks)
    if mcp:
        plan.remarks.append(_("Whoever can talk to one of these agents can then read that profile's history."))
    if daily:
        with plan.noting_problems():
            plan.changes += schedule.adding_job(launch, plan.remarks.append)
    return plan


def removing(chosen: Profile | None = None, *, daily: bool = True) -> Plan:
    """Plan the removal for one profile, or all. The daily job serves all, so it stays when one is chosen."""
    plan = Plan()
    for profile in [chosen] if chosen else hermes_profiles():
        with plan.noting_problems():
            plan.changes += removing_config(profile)
        plan.changes += removing_plugin(profile)
    if daily and not chosen:
        with plan.noting_problems():
            plan.changes += schedule.removing_job(plan.remarks.append)
    return plan


class Automation(NamedTuple):
    """What copies a profile while the app is closed."""

    has_plugin: bool
    has_job: bool
    last_run: float | None
    failure: str | None
    """Why it does not work, or why its last run did not."""
    is_broken: bool
    """Whether it has to be set up again."""
    lacking: list[str]
    """Hermes' profiles that have no working plugin."""

    @property
    def is_on(self) -> bool:
        return self.has_plugin or self.has_job

    @property
    def summary(self) -> str:
        ways = [_("Hermes' plugin")] * self.has_plugin + [_("a daily job")] * self.has_job
        last = _("last run: {when}").format(when=local_time(self.last_run) if self.last_run else _("never"))
        return f"{', '.join(ways)}; {last}" if ways else _("nothing")

    @property
    def gap(self) -> str | None:
        """What setup would add."""
        if self.lacking and not self.is_on:
            return _("Nothing is copied while hermes-tui is closed.")
        text = _("These profiles are not copied before Hermes deletes old conversations: {names}.")
        return text.format(names=", ".join(self.lacking)) if self.lacking else None

    @property
    def advice(self) -> list[tuple[str, str]]:
        """What is wrong, each with the command to run."""
        found = [(self.failure, "hermes-tui keep" if not self.is_broken else "hermes-tui setup")]
        return [(text, command) for text, command in (*found, (self.gap, "hermes-tui setup")) if text]

    def json(self) -> dict[str, object]:
        return {
            "automatic": self.is_on,
            "automatic_last_run": self.last_run,
            "automatic_problem": self.failure,
            "not_set_up": self.lacking,
        }


def automation_of(profile: Profile) -> Automation:
    """Look at the plugins, the timer and the crontab as they are now. Nothing is changed."""
    if profile.kind in ("demo", "file") or "@" in profile.name:
        return Automation(False, False, None, None, False, [])
    plugins = {each: installed_plugin(each) for each in hermes_profiles()}
    plugin, job = plugins.get(profile), schedule.installed_job()
    runs = [last_run(profile) if plugin else None, last_run(None) if job else None]
    failures = [
        sentences(_("{what} does not work.").format(what=what), problem)
        for what, launch in ((_("The plugin"), plugin), (_("The daily job"), job))
        if launch and (problem := launch.problem())
    ]
    is_broken, text = bool(failures), _("The automatic copy of {when} failed.")
    failures += [sentences(text.format(when=local_time(run.time)), run.problem) for run in runs if run and run.problem]
    failures += [_("The daily job has not run for days.")] if job and schedule.is_overdue() else []
    return Automation(
        bool(plugin and not plugin.problem()),
        bool(job and not job.problem()),
        max((run.time for run in runs if run), default=None),
        next(iter(failures), None),
        is_broken,
        [each.name for each, launch in plugins.items() if not launch or launch.problem()],
    )
