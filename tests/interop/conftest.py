import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.interop.model import RuleModel
from tests.interop.offline import is_offline
from tests.interop.releases import VERSIONS, is_installed, programs_of


class Hermes:
    """One release, on a scratch home."""

    def __init__(self, version, home):
        self.version = version
        self.programs = programs_of(version)
        self.home = home

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self.programs / program, *arguments],
            env={**os.environ, "HERMES_HOME": str(self.home), "COLUMNS": "200"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def command(self, *arguments):
        return self._run("hermes", *arguments)

    def chat(self, prompt, resume=None):
        self.command("chat", "-Q", "-q", prompt, *(("--resume", resume) if resume else ()))

    def storage(self, expression):
        """The value of an expression over `db`, the release's own storage class."""
        code = f"import json, hermes_state; db = hermes_state.SessionDB(); print(json.dumps({expression}, default=str))"
        return json.loads(self._run("python", "-c", code))

    def listed(self):
        return {row["id"]: row["title"] for row in self.storage("db.list_sessions_rich(limit=100)")}

    def sessions_with(self, word):
        return {hit["session_id"] for hit in self.storage(f"db.search_messages({word!a})")}

    def sql(self, statement, *values):
        with closing(sqlite3.connect(f"file:{self.home / 'state.db'}?mode=ro", uri=True, timeout=30)) as connection:
            return connection.execute(statement, values).fetchall()

    def session_of(self, prompt):
        """The one session that holds this prompt, once."""
        ((session,),) = self.sql("SELECT session_id FROM messages WHERE role = 'user' AND content = ?", prompt)
        return session


@pytest.fixture
def model():
    with closing(RuleModel()) as running:
        yield running


@pytest.fixture(params=VERSIONS)
def unused_hermes(request, model, tmp_path, monkeypatch):
    """Installed and configured, with no database yet."""
    if not is_offline():
        pytest.fail("Hermes calls out to the internet: run pytest under tests/interop/offline.py", pytrace=False)
    if not is_installed(request.param):
        pytest.fail(f"Hermes {request.param} is missing: run tests/interop/releases.py", pytrace=False)
    release = Hermes(request.param, tmp_path / "hermes")
    model.configure(release.home)
    launchers = tmp_path / "bin"
    launchers.mkdir()
    (launchers / "hermes").symlink_to(release.programs / "hermes")
    monkeypatch.setenv("PATH", f"{launchers}{os.pathsep}{os.environ['PATH']}")
    return release


@pytest.fixture
def hermes(unused_hermes):
    unused_hermes.storage("db.session_count()")  # The release creates its own schema.
    return unused_hermes
