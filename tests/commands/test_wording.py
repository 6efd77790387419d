"""What a new user reads: the help, `doctor`, the questions and the errors for wrong usage."""

import pytest

from hermes_tui.cli.parser import COMMANDS
from hermes_tui.text.cells import width
from tests.support.commands import cli


def test_doctor_hides_details_and_ends_with_what_needs_action(history):
    history.session("a", "quince")
    (history.home / "config.yaml").write_text("model: {default: m, provider: custom, base_url: 'http://localhost/v1'}")
    short, whole = cli("doctor").out, cli("doctor", "--debug").out
    in_json = " ".join(each["text"] for each in cli("doctor", "--json").json["findings"])
    for detail in ("Schema features", "SQLite 3", "Free pages", "index.db"):
        assert detail not in short and detail in whole and detail in in_json
    assert short.index("http://localhost/v1") < short.index("→ hermes-tui setup")


def test_doctor_shows_where_the_bytes_of_a_large_database_are(history, monkeypatch):
    monkeypatch.setattr("hermes_tui.cli.commands.doctor._LARGE_DATABASE_BYTES", 1000)
    history.session("a", "quince")
    assert "Free pages" in cli("doctor").out


@pytest.mark.parametrize(
    "line",
    [
        *("backup", "backup a b", "backup -", "import", "pull a b", "restore", "off a", "status a", "forget"),
        *("forget a --trash", "--trash", "status --as x", "import a --command x", "off --json", "status --auto"),
    ],
)
def test_keep_refuses_what_its_action_does_not_take(history, line):
    history.session("a", "quince")
    done = cli("keep", *line.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("command", ["review", "stats", "activity"])
def test_a_mistyped_date_is_refused(history, command):
    history.session("a", "quince")
    assert cli(command, "on:yesterdy").status == cli(command, "--query", "after:lst-week").status == 2


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("serch quince", "“serch quince” is not understood. Did you mean “hermes-tui search”?"),
        ("help search", "Did you mean “hermes-tui --help”?"),
        ("list --jsno", "“--jsno” is not understood. Did you mean “--json”?"),
        ("show Ledger migration", "Put a title of several words in quotes."),
        ("send a --compress now", "Write it as “hermes-tui send SESSION --compress”."),
    ],
)
def test_wrong_usage_says_what_was_meant(line, advice):
    done = cli(*line.split())
    assert (done.status, done.err.endswith(f"{advice}\n")) == (2, True)


def test_a_range_without_messages_is_refused(history):
    history.session("a", "quince")
    assert [cli("export", "a", "--range", ids, "-o", "-").status for ids in ("900-", "0-900")] == [1, 0]


@pytest.mark.parametrize("locale", ["C", "zh_CN.UTF-8"])
def test_help_names_its_command_and_fits_eighty_columns(monkeypatch, locale):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LANG", locale)
    lines = [line for command in ([], *zip(COMMANDS)) for line in cli(*command, "--help").out.splitlines()]
    assert [line for line in lines if width(line) > 80 and not line.startswith("  hermes-tui")] == []
    assert all(f"hermes-tui {command} [options]" in "\n".join(lines) for command in COMMANDS)


def test_doctor_asks_for_no_repair_of_a_database_that_was_never_here(history, tmp_path):
    history.session("a", "quince")
    cli("keep", "backup", tmp_path / "backup")
    cli("keep", "import", tmp_path / "backup", "--as", "far")
    history.close()
    history.path.unlink()
    here, far = cli("doctor").out, cli("doctor", "-p", "default@far").out
    assert "does not exist" in here and "another machine" in far and "Repair" not in here + far


@pytest.mark.parametrize("what", ["a", "--everything"])
def test_nothing_is_forgotten_without_a_yes(history, what):
    history.session("a", "quince")
    cli("keep")
    done = cli("keep", "forget", what)
    assert (done.status, "cannot be undone" in done.err, "--yes" in done.err) == (1, True, True)
    assert cli("keep", "status", "--json").json["conversations"] == 1
