"""Bulk text for large archives: invented words whose frequencies follow Zipf's law, or pieces of real files."""

import re
from collections.abc import Iterable
from io import StringIO
from pathlib import Path
from random import Random

from hermes_tui.demo.scripts import DemoTurn

RARE_WORD = "饕餮"
_COMMON_ENGLISH = (
    "the to and of a in is it that for with on this file you as be not run from error test can if are at by "
    "we use server build when then data config log new all after request docker cache user path value check "
    "document query index change time line port image docs table deploy python doctor branch docstring dock"
)
_COMMON_CHINESE = "的 了 是 在 和 我们 可以 这个 文件 需要 数据 配置 问题 如果 服务 已经 运行 错误 测试 日志 部署 发票"
_SYLLABLES = [consonant + vowel for consonant in "bcdfghklmnprstvw" for vowel in ("a", "e", "i", "o", "u", "en", "ar")]
_CHARACTERS = [
    bytes((row, cell)).decode("gb2312") for row in range(0xB0, 0xD7) for cell in range(0xA1, 0xFF)
]  # The everyday characters: level 1 of GB 2312.
_VOCABULARY = 30_000


def _zipf_table(common: str, invented: Iterable[str]) -> list[str]:
    """Each word as often as its rank says, so that a uniform draw follows the law."""
    words = list(dict.fromkeys([*common.split(), *invented]))
    return [word for rank, word in enumerate(words, 1) for _ in range(len(words) // rank)]


class Filler:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._english = _zipf_table(_COMMON_ENGLISH, self._invent(_SYLLABLES, (2, 3, 3)))
        self._chinese = _zipf_table(_COMMON_CHINESE, self._invent(_CHARACTERS, (2, 2, 3)))

    def _invent(self, parts: list[str], lengths: tuple[int, ...]) -> list[str]:
        return ["".join(self._random.choices(parts, k=self._random.choice(lengths))) for _ in range(_VOCABULARY)]

    def text(self, size: int, *, chinese: bool = False) -> str:
        """About `size` bytes, in sentences and paragraphs."""
        table, space, stop = (self._chinese, "", "。") if chinese else (self._english, " ", ". ")
        words = self._random.choices(table, k=max(3, size // 6))
        if chinese and self._random.random() < 0.0005:
            words[self._random.randrange(len(words))] = RARE_WORD
        sentences = [space.join(words[start : start + 14]) + stop for start in range(0, len(words), 14)]
        return "\n\n".join("".join(sentences[start : start + 5]).strip() for start in range(0, len(sentences), 5))

    def turns(self, count: int) -> list[DemoTurn]:
        """`count` turns. Half of them call a tool, so a turn averages three messages."""
        return [self._turn(with_tool=number % 2 == 1) for number in range(count)]

    def _turn(self, *, with_tool: bool) -> DemoTurn:
        chinese = self._random.random() < 1 / 3

        def about(size: int) -> str:
            return self.text(int(size * self._random.uniform(0.2, 1.8)), chinese=chinese)

        turn = DemoTurn(about(350), about(1700))
        if with_tool:
            return turn._replace(steps=({"run": f"grep -r '{about(20)}' .", "out": about(2700)},))
        return turn


class NaturalFiller(Filler):
    """Cuts its text from the UTF-8 files in a folder, and uses each piece once."""

    def __init__(self, random: Random, folder: Path) -> None:
        self._random = random
        texts = sorted({path.read_text("utf-8", "replace") for path in folder.rglob("*") if path.is_file()})
        random.shuffle(texts)
        by_script: dict[bool, list[str]] = {True: [], False: []}
        for text in texts:
            by_script[len(re.findall("[\u4e00-\u9fff]", text)) > len(text) / 10].append(text)
        self._streams = {chinese: StringIO("\n".join(own)) for chinese, own in by_script.items()}

    def text(self, size: int, *, chinese: bool = False) -> str:
        piece = (chinese and self._streams[True].read(size // 2 + 1)) or self._streams[False].read(size + 1)
        if not piece:
            raise SystemExit("The folder has too little text for so many sessions.")
        return piece
