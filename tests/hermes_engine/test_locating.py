import os
import sys

import pytest

from hermes_tui.agent.hermes.locate import gateway_command, hermes_launcher, resume_command, resume_line
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError
from tests.hermes_engine.conftest import write_program
from tests.support.platforms import WINDOWS, python_program, windows_only

LAUNCHERS = {
    "shebang": "#!{python}\nraise SystemExit(2)\n",
    "long shebang": "#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\nraise SystemExit(2)\n",
    "wrapper": '#!/bin/sh\nunset PYTHONHOME\nexec "{inner}" "$@"\n',
    "module wrapper": '#!/bin/sh\nexec {python} -m no_such_module "$@"\n',
}


@pytest.fixture
def python(tmp_path, gateway_package):
    link = tmp_path / "env" / "bin" / "python3"
    link.parent.mkdir(parents=True)
    link.symlink_to(sys.executable)
    return link


posix = pytest.mark.skipif(WINDOWS, reason="is about the launchers and the shell of POSIX")


@pytest.mark.quick_cases("shebang", "wrapper")
@posix
@pytest.mark.parametrize("launcher", LAUNCHERS.values(), ids=LAUNCHERS)
def test_the_interpreter_is_found_behind_a_symlink_and_is_not_resolved_itself(tmp_path, python, launcher):
    inner = write_program(tmp_path / "an inner folder" / "hermes", LAUNCHERS["shebang"].format(python=python))
    target = write_program(tmp_path / "opt" / "hermes", launcher.format(python=python, inner=inner))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "hermes").symlink_to(target)
    assert gateway_command(tmp_path) == [str(python), "-P", "-m", "tui_gateway.entry"]


@posix
def test_a_launcher_that_says_nothing_has_its_python_beside_it(tmp_path, python, monkeypatch):
    write_program(python.with_name("hermes"), "#!/bin/sh\nexit 2\n")
    monkeypatch.setenv("PATH", str(python.parent))
    assert gateway_command(tmp_path)[0] == str(python)


def test_a_new_hermes_names_its_own_command_and_the_setting_overrides_it(tmp_path, gateway_package):
    python_program(tmp_path / "bin" / "hermes", """print('["runtime", "gateway"]')""")
    assert gateway_command(tmp_path) == ["runtime", "gateway"]
    assert gateway_command(tmp_path, sys.executable)[0] == sys.executable


@posix
@pytest.mark.parametrize(("folder", "name"), [(".hermes", "default"), (".hermes/profiles/work", "work")])
def test_the_resume_line_names_the_profile_and_the_folder(user_folders, monkeypatch, tmp_path, folder, name):
    profile = Profile(name, user_folders / folder / "state.db", "hermes")
    command = f"hermes -p {name} --resume 'an id'"
    assert resume_line(profile, "an id", tmp_path).endswith(f"&& HERMES_HOME={user_folders / '.hermes'} {command}")
    monkeypatch.delenv("HERMES_HOME")
    assert resume_line(profile, "an id", tmp_path / "a b") == f"cd '{tmp_path}/a b' && {command}"


@windows_only
@pytest.mark.parametrize("folder", ["bin", "hermes-agent/venv/Scripts"])
def test_windows_launchers_are_found_off_the_path_and_lead_to_their_python(tmp_path, gateway_package, folder):
    assert hermes_launcher() is None
    inner = tmp_path / "hermes" / folder / "inner" / "hermes.exe"
    inner.parent.mkdir(parents=True)
    inner.write_bytes(b'MZ\0\0#!"%b"\r\nPK' % os.fsencode(sys.executable))
    launcher = write_program(inner.parent.with_name("hermes.cmd"), '@exit /b 2\n"%~dp0inner\\hermes.exe" %*\n')
    assert gateway_command(tmp_path) == [sys.executable, "-P", "-m", "tui_gateway.entry"]
    profile = Profile("default", tmp_path / "hermes" / "state.db", "hermes")
    assert resume_command(profile, "id")[0][0] == str(launcher)
    assert str(launcher) in resume_line(profile, "id", tmp_path)
    with pytest.raises(UserError, match="safely"):
        resume_command(profile, "id&echo")


@windows_only
def test_the_resume_line_on_windows_is_for_its_shell(tmp_path, gateway_package, monkeypatch):
    python_program(tmp_path / "bin" / "hermes", "")
    monkeypatch.setattr("hermes_tui.system.shells.users_shell", lambda: "cmd")
    line = resume_line(Profile("default", tmp_path / "hermes" / "state.db", "hermes"), "an id", tmp_path / "a b")
    assert line == f'pushd "{tmp_path}\\a b" && set HERMES_HOME={tmp_path}\\hermes&& hermes -p default --resume "an id"'
