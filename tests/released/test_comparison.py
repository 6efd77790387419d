"""Release 0.2.0 itself and the present code give the same JSON, also from what that release has kept."""

import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from hermes_tui.system.folders import old_folders
from tests.keeping.hermes import prune
from tests.released.test_promises import as_far_as
from tests.search.test_meaning import endpoint  # noqa: F401
from tests.support.commands import cli
from tests.support.samples import HOMES, SAMPLES

pytestmark = pytest.mark.thorough
COMMIT = "db57fe5"
ANSWERING = """
import contextlib, io, json, sys
from hermes_tui.cli.main import main
answers = []
for arguments in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        answers.append([main(arguments), out.getvalue()])
print(json.dumps(answers))
"""
CHANGED = {"expires_at"}
"""Nothing that the archive holds expires."""
OLD_DEFAULTS = {"stats": ["--by-start", "--whole"], "activity": ["--whole"]}


@pytest.fixture(scope="session")
def release_0_2(tmp_path_factory):
    """Runs commands with that release, in one process. Returns what each printed."""
    folder, root = tmp_path_factory.mktemp("release"), Path(__file__).parents[2]
    packed = shutil.which("git") and subprocess.run(
        ["git", "archive", COMMIT, "hermes_tui"], cwd=root, capture_output=True
    )
    if not packed or packed.returncode:
        pytest.skip("the commit of 0.2.0 is not in this checkout")
    with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as files:
        for member in filter(tarfile.TarInfo.isfile, files):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(files.extractfile(member).read())

    def run(*commands):
        asked = json.dumps([[*map(str, each)] for each in commands])
        done = subprocess.run(
            [sys.executable, "-c", ANSWERING], input=asked, cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        answers = json.loads(done.stdout)
        assert not any(status for status, _out in answers), done.stderr
        return [out for _status, out in answers]

    return run


def differences(then, now, place=""):
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - CHANGED:
            yield from differences(then[key], now.get(key), f"{place}.{then.get('id', '')}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for at, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{place}[{at}]")
    elif as_far_as(then, now) != as_far_as(then, then):
        yield f"{place}: {str(then)[:150]} -> {str(now)[:150]}"


def compare(release):
    listing = ["list", "--all", "--limit", "0", "--json"]
    questions = [
        listing,
        ["activity", "--limit", "0", "--json"],
        ["export", "--query", "", "--format", "jsonl", "-o", "-"],
    ]
    questions += (["search", word, "--sort", "newest", "--limit", "0", "--json"] for word in ("the", "的", "file*"))
    questions += (["stats", "--by", by, "--json"] for by in ("model", "day", "source", "tool", "session"))
    for each in json.loads(release(listing)[0]):
        questions += (["show", "--json", "--", key] for key in (each["id"], *each["subagents"]))
    answers, found = release(*questions, ["stats", "--by", "day", "--by-call", "--json"]), []
    questions = [[name, *OLD_DEFAULTS.get(name, ()), *rest] for name, *rest in questions]
    for question, then in zip([*questions, ["stats", "--by", "day", "--json"]], answers, strict=True):
        now = cli(*question)
        assert now.status == 0, now.err
        parts = (text.split("\n")[:-1] if "jsonl" in question else [text] for text in (then, now.out))
        parsed = ([*map(json.loads, each)] for each in parts)
        found += [*differences(*parsed, " ".join(question))][:4]
    assert not found, "\n".join(found)
    assert not any(map(os.path.exists, old_folders()))


@pytest.fixture
def home(request, sample_home):
    made = sample_home(request.param)
    if (logs := SAMPLES / request.param / "logs").is_dir():
        shutil.copytree(logs, made / "logs")
    return made


def remove_every_other(path, first):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f"DROP TRIGGER {name}")  # Some need a tokenizer that only Hermes has.
        for key in database.execute("SELECT id FROM sessions ORDER BY id").fetchall()[first::2]:
            database.execute("UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?", key)
            database.execute("DELETE FROM messages WHERE session_id = ?", key)
            database.execute("DELETE FROM sessions WHERE id = ?", key)


def untouched(release, database):
    pass


def pruned(release, database):
    release(["keep"])
    remove_every_other(database, 0)
    release(["keep"])
    remove_every_other(database, 1)


def removed(release, database):
    release(["keep"])
    database.unlink()


def replaced(release, database):
    release(["keep"])
    shutil.copyfile(SAMPLES / "v22/profiles/study/state.db", database)


def replaced_twice_and_imported(release, database):
    replaced(release, database)
    release(["keep"], ["keep", "import", shutil.copy(SAMPLES / "v16/state.db", Path.cwd())])
    shutil.copyfile(SAMPLES / "v22/profiles/work/state.db", database)
    release(["keep"], ["keep", "import", shutil.copy(SAMPLES / "v11/state.db", Path.cwd())])


@pytest.mark.parametrize("use", [untouched, pruned, removed, replaced, replaced_twice_and_imported])
@pytest.mark.parametrize("home", [*HOMES, "v31"], indirect=True)
def test_the_answers_are_those_of_the_release(release_0_2, home, use):
    use(release_0_2, home / "state.db")
    compare(release_0_2)


def test_nothing_is_embedded_again(release_0_2, history, endpoint):  # noqa: F811
    release_0_2(["keep"], ["index"])
    prune(history, "mao")
    endpoint.texts.clear()
    assert cli("index").status == 0
    assert (cli("recall", "my cat", "--json").json[0]["id"], endpoint.texts) == ("mao", ["my cat"])
