import json
import zipfile

import pytest

from hermes_tui.system.folders import data_folder, settings_file
from tests.released.places import HERE, HERMES_DATABASE, make_hermes_home, move_notes


@pytest.fixture(params=sorted(path.stem for path in HERE.glob("*.zip")))
def release(request):
    return json.loads((HERE / f"{request.param}.json").read_text(encoding="utf-8"))


@pytest.fixture
def upgraded(release, server, tmp_path, monkeypatch):
    """The user's folders as that release left them, but for the endpoint in the settings, which is our `server`."""
    with zipfile.ZipFile(HERE / f"{release['version']}.zip") as packed:
        packed.extractall(tmp_path)
    data_folder().parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "data" / "hermes-tui").rename(data_folder())
    settings = (tmp_path / "config" / "hermes-tui" / "settings.toml").read_bytes()
    settings_file().parent.mkdir(parents=True, exist_ok=True)
    settings_file().write_bytes(settings.replace(release["server"].encode(), server.url.encode()))
    move_notes(data_folder() / "notes.db", HERMES_DATABASE, make_hermes_home(tmp_path / "hermes"))
    monkeypatch.setenv("LAB_KEY", "key-of-the-lab")
    monkeypatch.setattr("time.tzname", ("UTC", "UTC"))  # The mirror's record holds it, and Windows has another name.
    return release
