"""The ways in which a model call fails, and how to tell them from what providers write. They share no codes."""

import json
import re

from hermes_tui.errors import UserError
from hermes_tui.model.payload import parse_json
from hermes_tui.text.i18n import _, sentences

_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|maximum (context|prompt length|model length)|max_model_len|"
    r"(prompt|input) is too long|prompt exceeds max length|range of input length|exceeded model token limit|"
    r"input token count|超过最大长度|上下文长度",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:(?:context|prompt) length is|context size \(|token limit:|tokens allowed \(|length should be \[1,|tokens >|"
    r"context limit: \d+ \+ \d+ >|(?:max_model_len|model length)(?: is| of|[ =:(]+)) ?(\d{3,9})"
)
_LIMIT_FIELD = r"max_(?:completion_|output_|new_)?tokens"
# The most that the model ever writes, in the words of DashScope and DeepSeek, Anthropic, OpenAI, and Groq.
_OUTPUT_CEILING = re.compile(
    rf"{_LIMIT_FIELD}(?:[^\[]{{0,40}}\[\d+, ?|: \d+ > |.{{0,80}}?(?:at most|less than or equal to|<=) `?)(\d{{1,9}})"
)
_PROMPT_BESIDE_OUTPUT = re.compile(
    r"\((\d+) of text input(?:, (\d+) of image input)?(?:, (\d+) of tool input)?, \d+ in the output|"  # OpenRouter
    r"(\d+) in the messages(?:, (\d+) in the functions)?, (?:and )?\d+ in the completion|"  # OpenAI, DeepSeek
    r"context limit: (\d+) \+ \d+ >|"  # Anthropic
    rf"(?:requested [1-9]\d* output tokens|{_LIMIT_FIELD}' is too large)(?:.{{0,160}}?(\d+) input tokens)?"  # vLLM
)
_LEAST_USEFUL_OUTPUT = 1024
_NO_IMAGES = re.compile(
    r"unknown variant .?image_url|support(s|ing)? (image|vision|multimodal)|only .?text.? content type|"
    r"(image|vision|multimodal)\w*( input| content)?s? (is|are) (not|only) supported|not a multimodal model",
    re.IGNORECASE,
)
_STALE_THINKING = re.compile(r"thinking|signature|encrypted[ _]content", re.IGNORECASE)
_OUT_OF_CREDIT = re.compile(r"insufficient[_ ](quota|balance)|credit balance|余额不足", re.IGNORECASE)
_LONGEST_CAUSE = 4000


class ProviderError(UserError):
    """The call failed; the message names the cause."""

    finish_reason = "error"
    """For the row that keeps what had arrived."""


class CutOff(ProviderError):
    finish_reason = "length"


class Refusal(ProviderError):
    finish_reason = "content_filter"


class Curable(ProviderError):
    """The same request would fail again, and a changed one may not."""


class Overflow(Curable):
    """The request does not fit the model's window."""

    def __init__(self, reason: str, window: int | None = None) -> None:
        super().__init__(
            _("The conversation no longer fits the model's context window: {reason}").format(reason=reason)
        )
        self.window = window
        """The window's size, if the provider stated it."""


class LimitTooLarge(Curable):
    """The prompt fits, so compressing would not help."""

    def __init__(self, reason: str, allowed: int) -> None:
        super().__init__(sentences(_("max_tokens is too large for this model."), reason))
        self.allowed = allowed


class StaleThinking(Curable):
    """The provider rejected replayed reasoning."""


class ImagesRefused(Curable):
    """The model reads only text."""


class StreamError(Exception):
    """An error that came with status 200. Like the SDKs' own, it has the provider's JSON as `body`."""

    def __init__(self, body: object) -> None:
        super().__init__(body)
        self.body = body


def cause_of(error: BaseException) -> str:
    """Find an error's innermost message. A router wraps that of the provider behind it, often as JSON in a string."""
    found: object = getattr(error, "body", None) or str(error)
    for _depth in range(10):
        if isinstance(found, dict):
            metadata = found.get("metadata")
            raw = metadata.get("raw") if isinstance(metadata, dict) else None
            inner = raw or found.get("error") or found.get("message") or found.get("detail")
        elif isinstance(found, list):
            inner = found[0] if found else None
        else:
            inner = parse_json(found) if isinstance(found, str) and found.lstrip()[:1] in ("{", "[") else None
        if not inner or not isinstance(inner, str | dict | list):
            break
        found = inner
    return (found if isinstance(found, str) else json.dumps(found, ensure_ascii=False, default=str))[:_LONGEST_CAUSE]


def _with_codes(error: BaseException) -> str:
    return f"{cause_of(error)} {str(getattr(error, 'body', ''))[:_LONGEST_CAUSE]}"


def is_out_of_credit(error: BaseException) -> bool:
    return _OUT_OF_CREDIT.search(_with_codes(error)) is not None


def _allowed_output(cause: str, window: int, asked: int) -> int:
    """Give a smaller output limit that would do, or zero if the limit is not what is wrong."""
    if (ceiling := _OUTPUT_CEILING.search(cause)) and not window:
        return int(ceiling[1])
    if not (window and (parts := _PROMPT_BESIDE_OUTPUT.search(cause))):
        return 0
    room = window - sum(int(part or 0) for part in parts.groups())
    if room < min(_LEAST_USEFUL_OUTPUT, window // 8, asked or window):
        return 0
    # vLLM may give only a lower bound for the prompt, or its characters, so the room can be less than it seems.
    return min(room, (asked or window) // 2) if "at least" in cause or room == window else room


def curable(error: BaseException, status: int | None, asked: int, reason: str, message: str) -> Curable | None:
    """Recognise an error that a changed request may avoid.

    `asked` is the request's output limit. `reason` is the cause as it may be shown, and `message` the whole.
    """
    if status in (401, 402, 403, 429):
        return None
    cause = cause_of(error)
    window = int(stated[1]) if (stated := _WINDOW.search(cause)) else 0
    if allowed := _allowed_output(cause, window, asked):
        return LimitTooLarge(message, allowed)
    if status == 413 or _OVERFLOW.search(_with_codes(error)):
        return Overflow(reason, window or None)
    if _NO_IMAGES.search(cause):
        return ImagesRefused(message)
    return StaleThinking(message) if status == 400 and _STALE_THINKING.search(cause) else None
