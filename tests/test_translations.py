import gettext
import re

import pytest

from hermes_tui.system.folders import settings_file
from hermes_tui.text.i18n import DOMAIN, LOCALE_FOLDER, language_of, use_language
from tests.app.driver import running
from tests.support.catalogues import TRANSLATED, texts_in_source, translations_of
from tests.support.commands import cli


def placeholders(text):
    return set(re.findall(r"\{\w+\}", text))


@pytest.mark.parametrize("language", TRANSLATED)
def test_no_catalogue_lacks_an_entry_or_is_out_of_date(language):
    texts, translations = texts_in_source(), translations_of(language)
    compiled = gettext.translation(DOMAIN, LOCALE_FOLDER, [language])
    assert translations.keys() == texts.keys()
    for first, text in texts.items():
        assert translations[first] and placeholders(translations[first]) == placeholders(first), first
        assert (compiled.ngettext(*text, 2) if isinstance(text, tuple) else compiled.gettext(text)) == translations[
            first
        ]


@pytest.mark.parametrize(
    ("locale", "language"),
    [("zh_CN.UTF-8", "zh_CN"), ("zh_SG", "zh_CN"), ("zh-Hans-HK", "zh_CN"), ("zh_HK.Big5", "zh_TW"), ("de_DE", "en")],
)
def test_a_locale_picks_its_catalogue(locale, language):
    assert language_of(locale) == language


def test_the_setting_wins_over_the_locale(history, monkeypatch):
    monkeypatch.setenv("LANG", "zh_CN.UTF-8")
    assert "没有会话" in cli("show", "nope").err
    settings_file().parent.mkdir(parents=True, exist_ok=True)
    settings_file().write_text('language = "zh_TW"')
    assert "沒有工作階段" in cli("show", "nope").err


async def test_the_app_speaks_chinese(history):
    history.session("a", "你好", "好")
    use_language("zh_CN")
    async with running(history.home) as ui:
        assert "时间" in ui.text() and "搜索" in ui.lines()[-1]


def test_help_and_usage_errors_are_translated(monkeypatch):
    monkeypatch.setenv("LANG", "zh_CN.UTF-8")
    assert not re.search("usage:|options:|arguments", cli("list", "--help").out + cli("show").err)
