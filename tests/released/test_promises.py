"""What a release offered is still there, and it gets the same answers from its own files."""

import csv

import pytest

from hermes_tui.system.folders import data_folder, name_for
from tests.released.interface import promises
from tests.released.places import FORGOTTEN, HERMES_DATABASE, move_notes
from tests.support.commands import cli


def as_far_as(then, now):
    """`now` without the keys that were added since, and with each value's type: to Python, 0 is False."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: as_far_as(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(as_far_as, then, now))
    # JSON has one kind of number, but a reader that expects 2 may not take 2.0.
    if type(then) is float and type(now) in (int, float):
        return "number", round(now, 9)
    return type(now).__name__, now


def test_its_commands_flags_settings_filters_and_actions_remain(release):
    assert set(release["promises"]) - set(promises()) == set()


def test_its_files_give_the_answers_that_it_gave(upgraded):
    for answer in upgraded["answers"]:
        arguments = answer["arguments"]
        if "ids" in answer:
            assert [each["id"] for each in cli(*arguments, "--json").json] == answer["ids"], arguments
        elif "csv" in answer:
            then, now = (list(csv.reader(text.splitlines())) for text in (answer["csv"], cli(*arguments).out))
            assert [row[: len(then[0])] for row in now] == then, arguments
        else:
            then = answer["json"]
            assert as_far_as(then, cli(*arguments).json) == as_far_as(then, then), arguments

    then = upgraded["profiles"]
    now = [each | {"path": each["path"][:0]} for each in cli("profiles", "--json").json]
    for each in (*then, *now):
        each["size"] *= 0
    assert as_far_as(then, now) == as_far_as(then, then)


def test_its_kept_copy_stands_in_for_hermes_and_goes_on(upgraded, tmp_path):
    if "kept" not in upgraded:
        pytest.skip("this release kept nothing")
    database = tmp_path / "hermes" / "state.db"
    (folder := data_folder() / "kept" / name_for(database)).mkdir(parents=True)
    (tmp_path / "kept.db").rename(folder / "kept.db")
    in_hermes = cli("show", "trip", "--json").json["messages"]
    assert cli("keep").status == 0
    assert cli("show", "trip", "--json").json["messages"] == in_hermes

    database.unlink()
    for answer in upgraded["kept"]:
        then = answer["json"]
        assert then and as_far_as(then, cli(*answer["arguments"]).json) == as_far_as(then, then), answer["arguments"]
    assert cli("show", FORGOTTEN).status == 1


@pytest.mark.parametrize("file", ["archive.db", "history.backup"])
def test_its_archive_and_its_backup_stand_in_for_hermes(upgraded, tmp_path, file):
    if "archive" not in upgraded:
        pytest.skip("this release had no archive")
    if file == "archive.db":
        (tmp_path / file).rename(data_folder() / file)
        # The archive remembers the key of its notes, wherever the home is now.
        move_notes(data_folder() / "notes.db", str((tmp_path / "hermes" / "state.db").resolve()), HERMES_DATABASE)
        assert cli("keep").status == 0
    (tmp_path / "hermes" / "state.db").unlink()
    if file == "history.backup":
        assert cli("keep", "import", tmp_path / file).status == 0
    for answer in upgraded["archive"]:
        then = answer["json"]
        assert then and as_far_as(then, cli(*answer["arguments"]).json) == as_far_as(then, then), answer["arguments"]
    assert cli("show", FORGOTTEN).status == 1
