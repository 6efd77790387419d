"""The text that Hermes stores around, or in place of, what was said.

A wrapper is known by a short marker at its position, never by its prose, which changes between releases. One whose end
is missing stays where it is. This is for people and for search: a model gets the stored text.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

IMAGE_PLACEHOLDER = "[image]"
BACKGROUND_REVIEW = "Review the conversation above and "
RESTATED_REQUEST = "[STILL IN PROGRESS"
STEER_END = "[/OUT-OF-BAND USER MESSAGE]"
THINKING_TAGS = ("think", "thinking", "thought", "reasoning", "reasoning_scratchpad")

_STEER_START = "[OUT-OF-BAND USER MESSAGE"
_FRAME_START, _FRAME_END = '<untrusted_tool_result source="', "\n</untrusted_tool_result>"
_IMPORTANT = r"\[(?:IMPORTANT|SYSTEM): "
_INSTRUCTION = "The user has provided the following instruction alongside the skill invocation: "
_DEEPEST_STACK = 100
# Patterns that few rows need are left uncompiled, since `list` imports this file.

_NOTICE = re.compile(
    "|".join(
        (
            _IMPORTANT + "(?:Background process |MCP servers have been reloaded)",
            r"\[ASYNC DELEGATION ",
            r"\[Continuing toward ",
            r"\[System: ",
            r"\[Your active task list was preserved",
            r"\[Session was just handed off",
            r"\[Cron delivery: ",
            "You've reached the maximum number of tool-calling",
            "You just executed tool calls but returned",
            BACKGROUND_REVIEW,
        )
    )
)


class Split(NamedTuple):
    context: str
    words: str
    stand_in: str = ""
    """What to show if no words are left."""


Splitter = Callable[[str], Split | None]


def _up_to(end: str, stand_in: str = "") -> Splitter:
    def split(text: str) -> Split | None:
        found = re.search(end, text)
        return Split(text[: found.end()], text[found.end() :], stand_in) if found else None

    return split


def _note(stand_in: str = "") -> Splitter:
    return _up_to(r"\](?=\n\n|\Z)", stand_in)


def _image_note(text: str) -> Split | None:
    """A description can hold anything, so the note ends only with the line that names the file."""
    if split := _up_to(r"image_url: [^\n]{0,2000}\](?=\n\n|\Z)", IMAGE_PLACEHOLDER)(text):
        return split
    note, _blank, words = text.partition("\n\n")
    return Split(note, words, IMAGE_PLACEHOLDER) if note.endswith("]") and note.count("[") == note.count("]") else None


def _voice_note(text: str) -> Split | None:
    """Older releases quote the transcription inside the note."""
    if split := _note("[voice message]")(text):
        spoken = split.context.partition(': "')[2].removesuffix('"]')
        return split._replace(stand_in=spoken or split.stand_in)
    return None


def _cron_note(text: str) -> Split | None:
    if (split := _note()(text)) is None:
        return None
    start = len(split.context)
    while (block := re.compile(_CRON_INPUT).match(text, start)) and (end := _end_of_fence(text, block.end())):
        start = end
    return Split(text[:start], text[start:])


def _end_of_fence(text: str, start: int) -> int | None:
    """Hermes fences a job's output without looking at it, so the output may hold fences of its own."""
    depth = 0
    for fence in re.compile(_FENCE).finditer(text, start):
        closes = depth and not fence[1].strip() and (depth > 1 or text[fence.end() : fence.end() + 2] in ("\n\n", ""))
        depth += -1 if closes else 1
        if not depth:
            return fence.end()
    return None


def _skill(text: str) -> Split | None:
    first_line = text.partition("\n")[0]
    if " skill bundle," in first_line:
        before, marker, rest = text.partition("\nUser instruction: ")
        words, closing, after = rest.partition("\n\n[Loaded as part of the ")
    else:
        before, marker, rest = text.rpartition(_INSTRUCTION)
        words, closing, after = rest.partition("\n\n[Runtime note:")
    return Split(before + closing + after, words) if marker else Split(text, "")


def _auto_loaded_skill(text: str) -> Split | None:
    """Nothing marks where the words begin: they follow Hermes' last remark on the skill, or are the last paragraph."""
    remarks = [found.end() for found in re.finditer(_SKILL_REMARK, text)]
    start = text.find("\n\n", remarks[-1]) if remarks else text.rfind("\n\n")
    return Split(text[:start], text[start:]) if start > 0 else Split(text, "")


def _steer(text: str) -> Split | None:
    words, end, after = text.partition("]")[2].rpartition(STEER_END)
    return Split("", words + after) if end else None


def _restated(text: str) -> Split | None:
    _line, newline, request = text.partition("\n")
    return Split("", request) if newline else None


_CRON_INPUT = r"\s*## (?:Script Output|Script Error|Output from job ')"
_FENCE = r"(?m)^```(.*)"
_SKILL_REMARK = r"(?m)^(?:\[Skill (?:directory|setup note|config)|Load any of these with skill_view)"
# A group named `skill` names the skill. The first that matches at the start of a prompt is taken off.
_OPENINGS: tuple[tuple[str, Splitter], ...] = (
    (_IMPORTANT + r'The user has invoked the "(?P<skill>[^"\n]{1,200})"', _skill),
    (_IMPORTANT + r'The "(?P<skill>[^"\n]{1,200})"[^\n]{0,40} is auto-loaded', _auto_loaded_skill),
    (_IMPORTANT + r"The following skill\(s\) were listed", _skill),
    (_IMPORTANT + "You are running as a scheduled cron job", _cron_note),
    (re.escape(_STEER_START), _steer),
    (re.escape(RESTATED_REQUEST), _restated),
    (r"\[Triggering message id: ", _note()),
    (r'\[Replying to(?: your previous message)?: "', _up_to(r'"\](?=\n\n|\Z)')),
    (r"\[The user (?:sent|attached) an image", _image_note),
    (r"\[The user sent a (?:text )?document", _note("[document]")),
    (r"\[The user sent a voice message", _voice_note),
    (r"\[The user sent a video", _note("[video]")),
    (r"\[The user sent an audio file", _note("[audio]")),
    (r"\[The user sent (?:a|an animated) sticker", _note("[sticker]")),
    (r"\[System note: |\[Note: model was just switched", _note()),
    ("<workspace_context ", _up_to("/>")),
)
_INLINED_FILE = re.compile(r"\[Content of [^\n]{1,300}\]:")
_ATTACHED = re.compile(r"(?:^|\n)--- (?:Attached Context|Context Warnings) ---(?:\n|\Z)")
_NEW_MESSAGE = "\n[New message]\n"
_IMAGE_LINE = r"""@image:(\S+|"[^"]+"|'[^']+'|`[^`]+`)|\[Image attached(?: at)?: (.+)\]"""
_FLATTENED_IMAGES = ("[screenshot]", IMAGE_PLACEHOLDER)


class UnwrappedPrompt(NamedTuple):
    """A user row, taken apart."""

    words: str
    context: str = ""
    attachments: str = ""
    """Placeholders to follow the words."""
    skill: str | None = None
    is_steer: bool = False
    is_notice: bool = False


def _trailing_images(text: str) -> tuple[str, list[str]]:
    """Take the image paths off a prompt's end. Hermes names each on a line, and may add a placeholder too."""
    lines, paths = text.split("\n"), []
    while lines and (lines[-1] in _FLATTENED_IMAGES or re.fullmatch(_IMAGE_LINE, lines[-1])):
        if named := re.fullmatch(_IMAGE_LINE, lines.pop()):
            paths.append(named[2] or named[1].strip("\"'`"))
    return ("\n".join(lines), paths[::-1]) if paths else (text, [])


def _opening(text: str) -> tuple[Split, str | None] | None:
    for marker, splitter in _OPENINGS if text.startswith(("[", "<")) else ():
        if found := re.match(marker, text):
            split = splitter(text)
            return split and (split, found.groupdict().get("skill"))
    return None


def unwrap_prompt(text: str) -> UnwrappedPrompt:
    """Take a user row apart into what was typed and what Hermes put around it."""
    words, paths = _trailing_images(text) if "@image:" in text or "[Image attached" in text else (text, [])
    context: list[str] = []
    after: list[str] = []
    stand_ins: list[str] = []
    skill, had_history = None, False
    for _layer in range(_DEEPEST_STACK):
        words = words.strip()
        if _NOTICE.match(words):
            return UnwrappedPrompt(words, "\n\n".join(context), is_notice=True)
        if _INLINED_FILE.match(words):  # The file has no end mark, and may hold any marker.
            break
        if opening := _opening(words):
            split, skill = opening[0], skill or opening[1]
            context += filter(None, [split.context.strip()])
            stand_ins += filter(None, [split.stand_in])
            words = split.words
        elif "--- " in words and (attached := _ATTACHED.search(words)):
            words, after = words[: attached.start()], [words[attached.start() :].strip()]
        elif not had_history and _NEW_MESSAGE in words:
            history, _marker, words = words.partition(_NEW_MESSAGE)
            context, had_history = [*context, history.strip()], True
        else:
            break
    if not words and skill:
        words, skill = f"/{skill}", None
    words = words or "\n".join(stand_ins)
    if text and not (words or paths):
        return UnwrappedPrompt(text, is_notice=True)
    placeholders = "\n".join([IMAGE_PLACEHOLDER] * len(paths))
    return UnwrappedPrompt(
        words, "\n\n".join(context + paths + after), placeholders, skill, text.startswith(_STEER_START)
    )


def without_memory(text: str) -> str:
    """Remove the memory blocks. Hermes does that when it loads a row, so the model does not get them either."""
    kept, position, end_tag = [], 0, "</memory-context>"
    while (start := text.find("<memory-context>", position)) >= 0 and (end := text.find(end_tag, start)) >= 0:
        kept.append(text[position:start])
        position = end + len(end_tag)
    return ("".join(kept) + text[position:]).strip()


_THINKING = rf"(?is)\s*<({'|'.join(THINKING_TAGS)})>(.*?)(?:</\1>|\Z)"
_MEDIA = (
    r"""(?P<code>(?s:```.*?(?:```|\Z))|`[^`\n]+`)|\[\[(?:audio_as_voice|as_document)\]\]\n?"""
    r"""|(?<!\w)MEDIA: ?(?:["'`](?P<quoted>[^"'`\n]+)["'`]|"""
    r"""(?P<bare>(?:~?/|[A-Za-z]:[\\/])(?:[^\n]{1,300}?\.\w{2,5}(?=[\s,;)]|\.?\Z|\.\s)|\S+)))"""
)


class UnwrappedReply(NamedTuple):
    """An assistant row, taken apart."""

    words: str
    thoughts: list[str]
    files: list[str]

    @property
    def is_interruption(self) -> bool:
        return self.words.startswith("Operation interrupted")

    @property
    def is_notice(self) -> bool:
        return self.words == "(empty)" or self.is_interruption


def unwrap_reply(text: str) -> UnwrappedReply:
    """Take an assistant row apart into its words, its thinking and the files that it sends."""
    thoughts, files, start = [], [], 0
    # Only at the start: further on, the tag is something that the reply talks about.
    while "<" in text and (block := re.compile(_THINKING).match(text, start)):
        thoughts.append(block[2].strip())
        start = block.end()

    def named(found: re.Match[str]) -> str:
        if path := found["quoted"] or found["bare"]:
            files.append(path)
            return "[attachment: {}]".format(re.split(r"[\\/]", path)[-1])
        return found["code"] or ""

    words = re.sub(_MEDIA, named, text[start:]) if "MEDIA:" in text else text[start:]
    return UnwrappedReply(words.strip(), thoughts, files)


_BETWEEN_FRAMES = rf"{_FRAME_END}\s*{_FRAME_START}.*\n(?:.+\n)*\n"


class Framed(NamedTuple):
    opening: str
    payload: str
    closing: str
    appended: str


def split_frame(text: str) -> Framed | None:
    """Split off the frame that marks outside text as untrusted. It ends at the last tag, so a page cannot close it."""
    if not text.startswith(_FRAME_START):
        return None
    warning, blank, rest = text.partition("\n\n")
    payload, closing, appended = rest.rpartition(_FRAME_END)
    return Framed(warning + blank, payload, closing, appended) if closing else None


def _split_steers(text: str) -> tuple[str, list[str]]:
    steers, end = [], len(text.rstrip())
    while text.endswith(STEER_END, 0, end) and (start := text.rfind(_STEER_START, 0, end)) >= 0:
        if start and text[start - 1] != "\n":
            break
        steers.append(text[start : end - len(STEER_END)].partition("]")[2].strip())
        end = start
        while end and text[end - 1] == "\n":
            end -= 1
    return (text[:end], steers[::-1]) if steers else (text, [])


def unwrap_result(text: str) -> tuple[list[str], list[str]]:
    """Split a tool's result into payloads to decode one by one, and what the person typed while it ran."""
    if framed := split_frame(text):
        appended, steers = _split_steers(framed.appended)
        payloads = [*re.split(_BETWEEN_FRAMES, framed.payload), appended.strip()]
    elif text.startswith(_FRAME_START):
        return [text], []
    else:
        payload, steers = _split_steers(text)
        payloads = [payload]
    return [_without_file_tags(payload) for payload in payloads if payload], steers


def _without_file_tags(payload: str) -> str:
    if not payload.startswith("<persisted-output>"):
        return payload
    return payload.removeprefix("<persisted-output>").replace("\n</persisted-output>", "", 1).strip()


SUMMARY_START = "[CONTEXT COMPACTION — REFERENCE ONLY]"
SUMMARY_END = "--- END OF CONTEXT SUMMARY — respond to the message below, not the summary above ---"
_OLD_START = "[CONTEXT SUMMARY]:"
_PRIOR_START = "[PRIOR CONTEXT — for reference only; not a new message]"
_PRIOR_END = "[END OF PRIOR CONTEXT — COMPACTION SUMMARY BELOW]"
_LCM_OBJECTIVE = "[Current user objective preserved from compacted history]"
_LCM_RULE = r"\n{1,3}---\n{1,3}"
_LCM_HEADING = r"\[(?:Recent|Session Arc|Durable|Depth-\d+) Summary \(d\d+, node \d+\)\]"
_LCM_BLOCK = rf"(?:{_LCM_RULE})?{_LCM_HEADING}((?s:.*?))\[Expand for details:.*\][ \t]*(?=\n|\Z)"
SUMMARY_MARKS = ("CONTEXT", " Summary (d", _LCM_OBJECTIVE)
"""Every summary has one of these in its first 160 bytes."""
_INSTRUCTIONS = (
    "Older turns were replaced by the notes below. Use them as background, "
    "and answer only what the user asks after them."
)


def _split_lcm(text: str) -> tuple[str, str] | None:
    """Split a summary of the hermes-lcm plugin: perhaps the user's objective, then blocks with rules between."""
    summaries, end = [], 0
    if text.startswith(_LCM_OBJECTIVE):
        first = re.search(_LCM_RULE + _LCM_HEADING, text)
        end = first.start() if first else len(text)
        summaries.append(text[len(_LCM_OBJECTIVE) : end])
    while block := re.compile(_LCM_BLOCK).match(text, end):
        summaries.append(block[1])
        end = block.end()
    carried = re.sub(rf"\A{_LCM_RULE}", "", text[end:])
    return ("\n\n---\n\n".join(map(str.strip, summaries)), carried.strip()) if summaries else None


def is_bare_label(text: str) -> bool:
    """Whether all that makes it a summary is how it begins, which a person could have typed."""
    return text.lstrip().startswith((SUMMARY_START, _OLD_START)) and SUMMARY_END not in text


def split_summary(text: str) -> tuple[str, str] | None:
    """Split a text into the summary and any real message merged with it. None if it is not a summary."""
    text, carried = text.lstrip(), ""
    if text.startswith(_PRIOR_START) and _PRIOR_END in text:
        carried, _label, text = text.removeprefix(_PRIOR_START).partition(_PRIOR_END)
        text = text.lstrip()
    elif not text.startswith((SUMMARY_START, _OLD_START)):
        return _split_lcm(text) if text.startswith("[") else None
    body, _label, after = text.partition(SUMMARY_END)
    if carried.strip() and after.lstrip().startswith(RESTATED_REQUEST):
        after = ""
    if body.startswith(SUMMARY_START):
        # The rest of the first line instructs the model, unless nothing follows it.
        first_line, _newline, rest = body.removeprefix(SUMMARY_START).partition("\n")
        body = rest if rest.strip() else first_line
    return body.removeprefix(_OLD_START).strip(), "\n\n".join(filter(None, (carried.strip(), after.strip())))


def summary_content(summary: str) -> str:
    """Wrap a summary in the labels that Hermes recognises."""
    return f"{SUMMARY_START} {_INSTRUCTIONS}\n{summary.strip()}\n\n{SUMMARY_END}"
