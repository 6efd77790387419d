import gc
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from hermes_tui.system import desktop
from hermes_tui.text.i18n import use_language
from tests.support.history import History
from tests.support.model_server import ModelServer
from tests.support.samples import SAMPLES

_INHERITED = ("HERMES", "OPENAI", "ANTHROPIC", "SSH_", "LC_", "LANGUAGE", "DISPLAY", "WAYLAND", "NO_COLOR", "TEXTUAL")
_INHERITED += ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "OPENCLAW_")
os.environ["TZ"] = "UTC"  # Also for what modules work out on being imported, and for fixtures of a wider scope.
if hasattr(time, "tzset"):
    time.tzset()
gc.set_threshold(50_000, 20, 100)  # With Textual and the SDKs loaded, Python's default takes a tenth of the time.


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Of a test that is marked `quick_cases`, every case that it does not name is thorough."""
    made = yield
    if isinstance(made, list) and made and (quick := made[0].get_closest_marker("quick_cases")):
        cases = {case.callspec.id: case for case in made}
        assert set(quick.args) <= cases.keys(), f"{made[0].originalname} has only the cases {list(cases)}"
        for name in cases.keys() - set(quick.args):
            cases[name].add_marker("thorough")
    return made


def pytest_sessionfinish():
    gc.freeze()  # On leaving, pytest and then Python make several full passes, which take seconds in each worker.


def _holds_hermes(folder):
    return any(os.path.exists(Path(folder, name)) for name in ("hermes", "hermes.exe", "hermes.cmd", "hermes.bat"))


@pytest.fixture(autouse=True)
def user_folders(tmp_path, monkeypatch):
    """No test sees the real user's folders, keys, locale, clipboard or Hermes."""
    for name in list(os.environ):
        if name.startswith(_INHERITED) or name.endswith(("COLORFGBG", "_API_KEY", "_BASE_URL", "_TOKEN")):
            monkeypatch.delenv(name)
    home, work = tmp_path / "user", tmp_path / "work"
    home.mkdir()
    work.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(home / name.lower()))
    # On Windows, platformdirs asks the system and not LOCALAPPDATA.
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", os.environ["LOCALAPPDATA"])
    folders = os.environ.get("PATH", "").split(os.pathsep)
    monkeypatch.setenv("PATH", os.pathsep.join(each for each in folders if not _holds_hermes(each)))
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "hermes"))
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(tmp_path / "managed"))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Each child would compile the whole program again.
    monkeypatch.setenv("TZ", "UTC")
    if hasattr(time, "tzset"):
        time.tzset()
    if sys.platform in ("win32", "darwin"):  # Elsewhere, having no display keeps tests from the user's clipboard.
        monkeypatch.setattr(desktop, "has_system_clipboard", lambda: False)
    monkeypatch.chdir(work)
    use_language("en")
    return home


@pytest.fixture
def history(tmp_path):
    """An empty schema 22 database as Hermes' default profile."""
    made = History(tmp_path / "hermes")
    yield made
    made.close()


@pytest.fixture
def current(history):
    """The same, with the columns of schema 31 that decide what is shown and what is pruned."""
    for column in ("message_uid", "absorbed_message_uids", "display_kind", "display_metadata"):
        history.sql(f"ALTER TABLE messages ADD COLUMN {column} TEXT")
    for column in ("pinned", "hidden"):
        history.sql(f"ALTER TABLE sessions ADD COLUMN {column} INTEGER NOT NULL DEFAULT 0")
    return history


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def sample_home(tmp_path):
    """Copies a sample home such as `v22` or `head/profiles/cjk` to HERMES_HOME."""

    def copy(name):
        if not SAMPLES.is_dir():
            pytest.skip("the sample homes are not beside this checkout")
        home = tmp_path / "hermes"
        home.mkdir(exist_ok=True)
        for file in ("state.db", "expected.json"):
            if (SAMPLES / name / file).exists():
                shutil.copyfile(SAMPLES / name / file, home / file)
        return home

    return copy
