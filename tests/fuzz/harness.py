"""Coverage-guided fuzzing of our own parsers. It needs `pip install atheris`, and pytest does not collect it.

python -m tests.fuzz.harness query|content|terminal|markdown -max_total_time=60
"""

import sys

import atheris

with atheris.instrument_imports(include=["hermes_tui"]):
    from hermes_tui.model.wrappers import SUMMARY_END, SUMMARY_START
    from tests.fuzz.properties import PROPERTIES

# The fuzzer cannot see into regular expressions or the JSON parser, so the high bytes stand for whole words.
WORDS = {
    "query": [
        *("source:", "after:", "before:", "on:", "cost:", "tokens:", "is:", "id:", "cwd:~", "role:", " OR ", "NOT "),
        *("2026-", "0001-01-01", "9999-12-31", "W53", "12", "99999999999", "1e999", "nan", "yesterday", ">=", "mo"),
        *("发票", "“", "”", "：", "²", "٣", "\u0301", "\udcff", "\u3000", "ß"),
    ],
    "content": [
        *('{"type":', '"text"', '"image_url"', '"url"', '"source"', '"data"', '"content"', '"function"', '"name"'),
        *('"arguments"', '"id"', '"output"', '"output_text"', '"\\ud800"', "null", "1e999", '{"password":', "[{", "}]"),
        *(
            SUMMARY_START,
            SUMMARY_END,
            "<think>",
            "</think>",
            "<memory-context>",
            "</memory-context>",
            '[IMPORTANT: The "x"',
            "字",
        ),
        *("data:image/png;base64,QUJDQUJDQUJDQUJD", "\n\n[New message]\n", '"sk-a1a1a1a1a1a1a1a1a1"', '{"output":'),
    ],
    "terminal": [*"\x85\x9b\u2028\u202e\u2066\ud800\u200d\ufe0f\u0301\u3099\u1100\u1161\u11a8\xadİßΣ㍿ﷺ字👨🇯ｶﾞ❤"],
    "markdown": [
        *("```", "~~~", "\n\n", "\n    ", "\n> ", "\n- ", "\n1. ", "\n|-|-|\n", "<!--", "<pre>", "<b>", "![x](y)"),
        *("[x]: y", "<http://a.test>", "](http://a.test", "\\`", "\n```\n", "\n   ```\n", "\u00a0", "\u3000"),
    ],
}


def main():
    name = sys.argv.pop(1)
    check, words = PROPERTIES[name], WORDS[name]

    def run(data):
        text = "".join(chr(byte) if byte < 128 else words[byte % len(words)] for byte in data)
        try:
            check(text)
        except Exception:
            print(f"Failed on {text!a}")
            raise

    atheris.Setup([*sys.argv, "-max_len=80"], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
