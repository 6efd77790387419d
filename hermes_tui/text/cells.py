"""Text measured in terminal cells. Rich is imported only for text that is not ASCII."""

# At an edge of a text, it would join the padding or the ellipsis and swallow its width.
_JOINER = "\u200d"


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def fitting(text: str, cells: int) -> int:
    """How many characters of `text` fit in `cells`, without splitting an emoji sequence."""
    if text.isascii():
        return max(0, min(len(text), cells))
    from rich.cells import split_graphemes

    used = 0
    longest_cluster = 12
    head = text[: (cells + 1) * longest_cluster]
    for start, _end, size in split_graphemes(head)[0]:
        used += size
        if used > cells:
            return start
    return len(head)


def clip(text: str, cells: int) -> str:
    """Shorten a text to `cells`, ending it in an ellipsis."""
    if width(text) <= cells:
        return text
    if cells <= 0:
        return ""
    end = fitting(text, cells - 1)
    # Rich's two ways of measuring disagree about stray joiners.
    while width(clipped := text[:end].rstrip(_JOINER) + "…") > cells:
        end -= 1
    return clipped


def clip_start(text: str, cells: int) -> str:
    """Shorten a text to `cells` by cutting its start, as suits a path."""
    if width(text) <= cells:
        return text
    start = max(0, len(text) - cells)
    while start < len(text) and width(f"…{text[start:]}") > cells:
        start += 1
    return f"…{text[start:]}" if cells > 0 else ""


def pad(text: str, cells: int, *, right: bool = False) -> str:
    """Clip or pad a text to exactly `cells`, aligned left or right."""
    text = clip(text.strip(_JOINER), cells)
    space = " " * (cells - width(text))
    return space + text if right else text + space
