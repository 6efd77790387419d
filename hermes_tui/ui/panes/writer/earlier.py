"""Earlier inputs, for the Up key. They come from the history itself, so what is deleted there is gone here too."""

from collections.abc import Sequence
from itertools import islice

from hermes_tui.agent.resending import prompts_from_last, typed_words
from hermes_tui.api.results import ConversationKey
from hermes_tui.model.records import AUTOMATED_SOURCES
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.panes.writer.frame import LONGEST_DRAFT

_MOST_PROMPTS, _RECENT_CONVERSATIONS = 200, 20


def earlier_inputs(key: ConversationKey, entered: Sequence[tuple[ConversationKey, str]]) -> list[str]:
    """Newest first: this conversation's, then what was `entered` elsewhere since the app began. It blocks."""
    archive = key.archive
    here = [text for where, text in reversed(entered) if where == key]
    elsewhere = [text for where, text in reversed(entered) if where != key]
    if key.id:
        stored = (message.text for _entry, message in islice(prompts_from_last(archive, key.id), _MOST_PROMPTS))
        inputs = [*here, *map(typed_words, stored), *elsewhere]
    else:
        recent = (each for each in archive.recent(_RECENT_CONVERSATIONS) if each.source not in AUTOMATED_SOURCES)
        inputs = [*(text for _where, text in reversed(entered)), *map(typed_words, map(archive.first_prompt, recent))]
    return [*dict.fromkeys(sanitise(text).strip() for text in inputs if text.strip() and len(text) <= LONGEST_DRAFT)]


class Browsing:
    """A walk through earlier inputs. As in a shell, the draft and every change are kept on the way."""

    def __init__(self, draft: str, inputs: Sequence[str]) -> None:
        self._inputs = ["", *inputs]
        self._texts = [draft, *inputs]
        self._at = 0

    def step(self, shown: str, steps: int) -> str | None:
        """Positive is earlier. None at either end."""
        if not 0 <= self._at + steps < len(self._texts):
            return None
        self._texts[self._at] = shown
        self._at += steps
        return self._texts[self._at]

    def is_untouched(self, shown: str) -> bool:
        return self._at > 0 and shown == self._inputs[self._at]

    def written(self, shown: str) -> list[str]:
        """What would be lost with the walk: an input that was only looked at is no draft."""
        texts = [shown if at == self._at else text for at, text in enumerate(self._texts)]
        return [text for text, recalled in zip(texts, self._inputs, strict=True) if text != recalled]
