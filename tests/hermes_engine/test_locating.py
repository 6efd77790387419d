import sys

import pytest

from hermes_tui.agent.hermes.locate import gateway_command, resume_line
from hermes_tui.config.profiles import Profile
from tests.hermes_engine.conftest import write_program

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


@pytest.mark.parametrize("launcher", LAUNCHERS.values(), ids=LAUNCHERS)
def test_the_interpreter_is_found_behind_a_symlink_and_is_not_resolved_itself(tmp_path, python, launcher):
    inner = write_program(tmp_path / "an inner folder" / "hermes", LAUNCHERS["shebang"].format(python=python))
    target = write_program(tmp_path / "opt" / "hermes", launcher.format(python=python, inner=inner))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "hermes").symlink_to(target)
    assert gateway_command(tmp_path) == [str(python), "-P", "-m", "tui_gateway.entry"]


def test_a_launcher_that_says_nothing_has_its_python_beside_it(tmp_path, python, monkeypatch):
    write_program(python.with_name("hermes"), "#!/bin/sh\nexit 2\n")
    monkeypatch.setenv("PATH", str(python.parent))
    assert gateway_command(tmp_path)[0] == str(python)


def test_a_new_hermes_names_its_own_command_and_the_setting_overrides_it(tmp_path, python):
    write_program(tmp_path / "bin" / "hermes", """#!/bin/sh\necho '["runtime", "gateway"]'\n""")
    assert gateway_command(tmp_path) == ["runtime", "gateway"]
    assert gateway_command(tmp_path, str(python))[0] == str(python)


@pytest.mark.parametrize(("folder", "name"), [(".hermes", "default"), (".hermes/profiles/work", "work")])
def test_the_resume_line_names_the_profile_and_the_folder(user_folders, monkeypatch, tmp_path, folder, name):
    profile = Profile(name, user_folders / folder / "state.db", "hermes")
    command = f"hermes -p {name} --resume 'an id'"
    assert resume_line(profile, "an id", tmp_path).endswith(f"&& HERMES_HOME={user_folders / '.hermes'} {command}")
    monkeypatch.delenv("HERMES_HOME")
    assert resume_line(profile, "an id", tmp_path / "a b") == f"cd '{tmp_path}/a b' && {command}"
