"""Where a conversation took place, named in passing: "on Telegram", "in Codex", 在飞书上."""

import re

AGENT_NAMES = {"claude-code": "claude[ -]?code", "codex": "codex", "openclaw": "open ?claw"}
_NAMES = AGENT_NAMES | {
    "telegram": "telegram|电报",
    "weixin": "weixin|wechat|微信",
    "wecom": "wecom|企业微信",
    "feishu": "feishu|lark|飞书",
    "dingtalk": "dingtalk|钉钉",
    "cli": "cli|terminal|终端",
    "tui": "tui|terminal|终端",
    **{name: name for name in ("discord", "slack", "whatsapp", "signal", "matrix", "mattermost", "sms", "cron")},
}
_NAME = rf"(?<![a-z0-9])(?:{'|'.join(_NAMES.values())})(?![a-z0-9]|[-_./][a-z0-9])"
# "The Telegram bot" is a subject, and so is what is "in the Telegram bot".
_AS_A_PLACE = re.compile(
    rf"(?<![a-z])(?:in|on|via|from|over|through|with|asked|told) {_NAME}|(?<![a-z])in the (?:terminal|cli)(?![a-z])"
    rf"|{_NAME} (?:chat|conversation|session|thread)s?(?![a-z])|[在用跟问] ?{_NAME} ?[上里]?|{_NAME} ?[上里]"
)


def take_places(folded: str, *, anywhere: bool = False) -> tuple[frozenset[str], str, str]:
    """Give the sources and agents that a text names as places, the text without them, and the names as written."""
    pattern = re.compile(_NAME) if anywhere else _AS_A_PLACE
    written = [name for found in pattern.findall(folded) for name in re.findall(_NAME, found)]
    places = frozenset(place for place, names in _NAMES.items() for name in written if re.fullmatch(names, name))
    return places, pattern.sub(",", folded), ", ".join(written)
