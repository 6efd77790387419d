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
from hermes_tui.ui.actions import ACTIONS

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").glob("*.md"))]


def page(name):
    return (PROJECT / name).read_text(encoding="utf-8")


def test_every_command_and_flag_is_documented():
    text = page("docs/command-line.md")
    for name, command in build_parser()[1].items():
        assert re.search(rf"\| \[?`{name}\b", text), name
        for flag in set(re.findall(r"--[a-z-]+", command.format_usage())):
            assert flag in text, flag


def test_the_table_of_keys_is_the_apps_own():
    rows = re.findall(r"^\| `(.+?)` \| (.+?) \| `(\w+)` \|$", page("docs/guide.md"), re.MULTILINE)
    declared = [
        (each.keys.replace(",", "` `"), each.label, each.id) for actions in ACTIONS.values() for each in actions
    ]
    assert rows == declared


def test_every_setting_and_filter_is_documented():
    for table in (Settings, ProviderSettings, AgentSettings, KeepSettings, RecallSettings, EmbeddingSettings, Price):
        for name in table._fields:
            assert re.search(rf"[`.\[]{name}\b", page("docs/settings.md")), name
    assert all(f"{name}:" in page("docs/search.md") for name in FILTERS)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for path in PAGES:
        for target in re.findall(
            r"\]\((?!https?:)([^)#]+)", re.sub(r"`[^`\n]*`", "", path.read_text(encoding="utf-8"))
        ):
            assert (path.parent / target).exists(), f"{path.name}: {target}"
    assert all(f"docs/{path.name}" in page("README.md") for path in PAGES[2:])
