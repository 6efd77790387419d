"""The steps that a scrub names take a key out of real Hermes' database."""

import shlex

import pytest

from hermes_tui.secrets.masker import MASK
from tests.interop.releases import VERSIONS
from tests.secrets.test_scrubbing import KEY, id_of, secrets
from tests.support.commands import cli

pytestmark = [pytest.mark.interop, pytest.mark.parametrize("unused_hermes", VERSIONS[-1:], indirect=True)]


def holders(hermes):
    files = (path for path in hermes.home.rglob("*") if path.is_file())
    return [path for path in files if KEY[13:].lower().encode() in path.read_bytes().lower()]


def test_the_advice_cleans_the_database_and_names_the_other_files(hermes, model):
    hermes.chat(f"deploy with {KEY} please")
    session = hermes.session_of(f"deploy with {KEY} please")
    hermes.chat("and then?", resume=session)
    advice = cli("secrets", "scrub", id_of(KEY), "--yes").err
    assert any(path.name.startswith("state.db") for path in holders(hermes))
    for program, *arguments in (shlex.split(line) for line in advice.splitlines() if line.startswith("  hermes")):
        if program == "hermes":
            hermes.command(*arguments)
        else:
            assert (done := cli(*arguments)).status == 0, done.err
    assert [path for path in holders(hermes) if path.name.startswith("state.db") or path.name not in advice] == []
    assert secrets() == []
    model.requests.clear()
    hermes.chat("once more", resume=session)
    assert f"deploy with {MASK} please" in str(model.requests)
    assert KEY[13:] not in str(model.requests)
