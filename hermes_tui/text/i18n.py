"""Interface text, through gettext."""

import gettext
import os
from pathlib import Path

LANGUAGES = ("en", "zh_CN", "zh_TW")
LOCALE_FOLDER = Path(__file__).parent / "locale"
DOMAIN = "hermes_tui"

_catalogue = gettext.NullTranslations()


def _(message: str) -> str:
    return _catalogue.gettext(message)


def ngettext(singular: str, plural: str, count: int) -> str:
    """Translate a counted phrase and fill in its `{n}`."""
    return _catalogue.ngettext(singular, plural, count).replace("{n}", f"{count:,}")


def N_(message: str) -> str:
    """Mark text in a table for extraction; `_` translates it when it is shown."""
    return message


def sentences(*parts: object) -> str:
    """Join sentences with spaces, except after a Chinese full stop, which brings its own."""
    return " ".join(map(str, parts)).replace("。 ", "。").replace("？ ", "？")


def language_of(locale_name: str) -> str:
    """Choose the catalogue for a locale such as `zh_HK.UTF-8` or `zh-Hans`."""
    parts = locale_name.lower().replace("-", "_").split(".")[0].split("@")[0].split("_")
    if parts[0] != "zh":
        return "en"
    traditional = "hans" not in parts and not {"hant", "tw", "hk", "mo"}.isdisjoint(parts)
    return "zh_TW" if traditional else "zh_CN"


def _system_locale() -> str:
    for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"):
        if value := os.environ.get(name):
            return value.split(":")[0]
    if os.name == "nt":
        import ctypes
        import locale

        return locale.windows_locale.get(ctypes.windll.kernel32.GetUserDefaultUILanguage(), "en")  # type: ignore[attr-defined,unused-ignore]
    return "en"


def use_language(setting: str = "auto") -> None:
    global _catalogue
    language = language_of(_system_locale() if setting == "auto" else setting)
    if language == "en":
        _catalogue = gettext.NullTranslations()
    else:
        _catalogue = gettext.translation(DOMAIN, LOCALE_FOLDER, [language], fallback=True)
