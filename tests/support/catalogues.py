"""The gettext catalogues. `python -m tests.support.catalogues` adds new texts to the .po files and compiles them."""

import ast
import io
from functools import cache
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po, write_po

import hermes_tui
from hermes_tui.text.i18n import DOMAIN, LANGUAGES, LOCALE_FOLDER

TRANSLATED = [language for language in LANGUAGES if language != "en"]


@cache
def texts_in_source():
    """Each text, or (singular, plural). Babel's own extractor misses calls inside f-strings on Python 3.11."""
    found = {}
    for path in sorted(Path(hermes_tui.__file__).parent.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            name = getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
            if name in ("_", "N_", "ngettext") and isinstance(node.args[0], ast.Constant):
                first = node.args[0].value
                found[first] = (first, node.args[1].value) if name == "ngettext" else found.get(first, first)
    return found


def source_file(language):
    return LOCALE_FOLDER / language / "LC_MESSAGES" / f"{DOMAIN}.po"


def read_catalogue(language):
    with source_file(language).open("rb") as file:
        return read_po(file, locale=language)


def write_catalogue(language, translations):
    catalogue = Catalog(language, project="hermes-tui", fuzzy=False, header_comment="")
    for first, text in sorted(texts_in_source().items()):
        translation = translations.get(first, "")
        catalogue.add(text, (translation,) if isinstance(text, tuple) else translation)
    header = f"Language: {language}\nContent-Type: text/plain; charset=utf-8\nPlural-Forms: nplurals=1; plural=0;\n"
    entries = io.BytesIO()
    write_po(entries, catalogue, width=0, omit_header=True)
    quoted = "".join(f'"{line}\\n"\n' for line in header.splitlines())
    source_file(language).write_bytes(f'msgid ""\nmsgstr ""\n{quoted}\n'.encode() + entries.getvalue())
    with source_file(language).with_suffix(".mo").open("wb") as file:
        write_mo(file, catalogue)


def translations_of(language):
    entries = (message for message in read_catalogue(language) if message.id)
    return {(m.id[0] if m.pluralizable else m.id): (m.string[0] if m.pluralizable else m.string) for m in entries}


if __name__ == "__main__":
    for each in TRANSLATED:
        write_catalogue(each, translations_of(each))
