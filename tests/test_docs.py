"""The manual names every command, flag, key and setting, and none that is gone."""

import re
from pathlib import Path

from hermes_tui.cli.parser import build_parser
from hermes_tui.config.settings import (
    AgentSettings,
    EmbeddingSettings,
    KeepSettings,
    Price,
    ProviderSettings,
    RecallSettings,
    Settings,
)
from hermes_tui.query.language import FILTERS
from hermes_tui.ui.keys import ACTIONS
from tests.support.commands import cli
from tests.support.history import call

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").glob("*.md"))]


def page(name):
    return (PROJECT / name).read_text(encoding="utf-8")


def test_every_command_and_flag_is_documented():
    reference = page("docs/command-line.md")
    for name, command in build_parser()[1].items():
        row = re.search(rf"^\| \[?`{name}\b.*?`(?:\]\(([\w-]+\.md))?", reference, re.MULTILINE)
        assert row, name
        text = reference + (page(f"docs/{row[1]}") if row[1] else "")
        for flag in re.findall(r"--[a-z-]+", command.format_help()):
            assert re.search(rf"{flag}(?![\w-])", text), (name, flag)


def keys_in(value):
    if isinstance(value, list):
        return {key for each in value for key in keys_in(each)}
    if not isinstance(value, dict):
        return set()
    named_by_data = ("by_source", "by_job", "largest", "arguments")
    return {*value, *keys_in([each for key, each in value.items() if key not in named_by_data])}


def test_every_json_key_is_documented(history):
    history.session("a", "quince", "password: Tr0ub4dor", title="Jam", input_tokens=5, model="m")
    history.message("a", "assistant", "", calls=[call("ls")])
    documented = set(re.findall(r"\w+", page("docs/command-line.md").partition("## JSON")[2]))
    for line in (
        *("list", "search quince", "recall quince", "show a --max-chars 9", "activity", "secrets", "profiles"),
        *("stats --by session --all-profiles --estimate", "stats a --by turn", "keep status", "doctor"),
    ):
        keys = keys_in(cli(*line.split(), "--json").json)
        assert keys and keys - documented == set(), line


def test_the_table_of_keys_is_the_apps_own():
    rows = re.findall(r"^\| `(.+?)` \| (.+?) \| `(\w+)` \|$", page("docs/guide.md"), re.MULTILINE)
    declared = [
        (each.keys.replace(",", "` `"), each.label, each.id) for actions in ACTIONS.values() for each in actions
    ]
    assert sorted(rows) == sorted(declared)


def test_every_setting_and_filter_is_documented():
    for table in (Settings, ProviderSettings, AgentSettings, KeepSettings, RecallSettings, EmbeddingSettings, Price):
        for name in table._fields:
            assert re.search(rf"[`.\[]{name}\b", page("docs/settings.md")), name
    assert all(f"{name}:" in page("docs/search.md") for name in FILTERS)


def anchors(path):
    headings = re.findall(r"^#+ (.+)$", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for path in PAGES:
        text = re.sub(r"`[^`\n]*`", "", path.read_text(encoding="utf-8"))
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = path.parent / (name or path.name)
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{path.name}: {name}#{anchor}"
    assert all(f"docs/{path.name}" in page("README.md") for path in PAGES[2:])
