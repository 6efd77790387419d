import re
from pathlib import Path

import pytest

from hermes_tui.config.settings import AgentSettings, Price, ProviderSettings, Settings, load_settings
from hermes_tui.errors import UserError
from hermes_tui.system.folders import settings_file
from tests.support.commands import cli

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "settings.md"


def load(text, encoding="utf-8"):
    settings_file().parent.mkdir(parents=True, exist_ok=True)
    settings_file().write_bytes(text.encode(encoding))
    return load_settings()


def test_the_file_is_optional():
    assert load_settings() == Settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_are_read_as_people_write_them(encoding):
    lines = ['Language =\u00a0"zh-cn"', "export_folder = 'C:\\笔记'", "[agent]", 'max-steps = "12"', '[prices."q.1"]']
    assert load("\r\n".join([*lines, "input = 0.4"]), encoding) == Settings(
        language="zh_CN", export_folder="C:\\笔记", agent=AgentSettings(max_steps=12), prices={"q.1": Price(0.4)}
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[agent]\nmax_step = 3", "no setting “agent.max_step”. Did you mean “agent.max_steps”"),
        ("[agnet]", "Did you mean “agent”"),
        ('model = "m"', "Did you mean “provider.model”"),
        ('[agent]\ntheme = "nord"', "Did you mean “theme”"),
        ('[agent]\ncontext = "slide"', '“agent.context” must be "compress"'),
        ('[agent]\ntools = "no"', "true . false"),
        ("[agent]\nmax_steps = -1", "a number, zero or more"),
        ("[agent]\nmax_steps = 1.5", "a whole number"),
        ('[prices.m]\ninput = "1,5"', "“prices.m.input” must be a number"),
        ('export_folder = "C:\\Users"', "single quotes"),
        ('export_folder = "C:\\temp\\notes"', "single quotes"),
        ("agent = 1", "a table"),
        ("\ntheme = nord", "line 2"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(UserError, match=cause):
        load(text)
    done = cli("list")
    assert (done.status, str(settings_file()) in done.err) == (1, True)


def test_the_manual_names_every_setting_and_its_example_loads():
    manual = MANUAL.read_text(encoding="utf-8")
    names = [name for table in (Settings, ProviderSettings, AgentSettings, Price) for name in table._fields]
    assert [name for name in names if not re.search(rf"`\[?{name}\b", manual)] == []
    assert load(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1]) != Settings()
