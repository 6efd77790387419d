"""Finding values that a name or a sentence calls secret: `DB_PASSWORD=…`, "my password is …", `密码是 …`.

Most of it tells such a value from a word, a name in code or a placeholder.
"""

import re
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

_HUMP = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_PLAIN_WORD = re.compile(r"(?:[A-Z]{0,14}|[a-z]{1,18}|(?:[a-z]{3,12})?(?:[A-Z][a-z]{3,12}){1,4})(?:\d{1,3}[a-z]?)?")
_UNSPEAKABLE = re.compile(r"[^aeiouy]{6}|^[^aeiouy]{5}|(.)\1\1|abcd|q[^ul]", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"""\$\{.*|\$\(.*|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$\d|\$[\w:]*(?i:pass|pw|token|key|secret)\w*|%\w+%|%(\(\w+\))?[sr]
    |[#{]?\{.*\}.*|<.*>|\[[^\d]*\]|«.*|\W*|(?i:x+|.*\bredacted\b.*|(.*[\W_])?your[\W_].*|.*[_-]here)
    |(?i:(test|bad|some|wrong|fake|dummy|example|sample)[_-]?(pass(word)?|secret|token|key))
    |[\w.-]{0,12}(\.\.\.|…|\*\*\*+)\w{0,6}""",
    re.VERBOSE,
)
_TERM = re.compile(
    r"(sha|md|aes|rsa|utf|base|argon|pbkdf|oauth|ed|[rhe]s|u?int|[ui]|bytes|float|rfc|pkcs|v|x)[-#]?\d[\d.]{0,4}(id)?"
    r"(-\w+)?|\d+(-\d+)?[-+]?(char|digit|bit|byte|letter|word|day)[a-z]*|\d+-\d\d?|\d{4}-\d\d-\d\d",
    re.IGNORECASE,
)
_PARTICIPLE = re.compile(r".{3,}(ed|ing|ly|[ai]ble|less|[ts]ive|ional|ous|ful|[ao]ry|tion|sion|ment|ity|[ae]nce)")
_FUNCTION_WORDS = """a about above after again all already also always an and any are as at be because been before below
but by can case do does either else even ever for from here how i if in into is it its just may me more most much must
my never no none nor not now of off often on once one only or our out over per rather same see should so some still
such than that the their then there these they this those to too under unless until up us very was we what when where
whether which while who will with within without yet you your"""
# What is said of a password, and what stands in its place in code and settings.
_USUAL_WORDS = """absent admin ambiguous anonymous anything ascii async attribute auto await bad bcrypt blank boolean
broken bytearray bytes callback changeme chosen clear common complex config constant correct current database default
different dummy dynamic easy elsewhere empty enough environment equal everywhere example false field fine forgotten
frozen function given gone good guest hard hash hidden identical important incomplete incorrect input insecure instead
integer internal invalid irrelevant kept known lambda length local long longer lost manual method name necessary new
normal nothing null number object obsolete okay old option other parameter pass passphrase passwd password passwords
placeholder plain plaintext postgres present private prompt public random ready redundant reset return right root safe
scrypt secret secure self sent short shorter shown simple something somewhere stale standard static stdin stolen string
strong stronger sufficient test text token true unavailable undefined unicode unique unknown unsafe unset user username
valid value varchar variable weak written wrong"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_USUAL = FUNCTION_WORDS | frozenset(_USUAL_WORDS.split())


def _is_word(piece: str) -> bool:
    humps = _HUMP.findall(piece)
    if len(humps) > 2 and len(piece) < 3.5 * len(humps) - 1:
        return False
    if humps and humps[-1].isdigit() and len(humps.pop()) > 3:
        return False
    return not any(len(hump) > 22 or _UNSPEAKABLE.search(hump) or len(piece) > 8 * hump.isdigit() > 0 for hump in humps)


def reads_as_words(text: str) -> bool:
    """Whether it is a name such as `npm_package_version` or `maxTokens2`, and not a run of random characters."""
    return all(map(_is_word, re.split(r"[\W_]+", text)))


def is_plain_name(text: str) -> bool:
    """Stricter than `reads_as_words`: each of its words is in one case, or in the case of `firstSecond`."""
    return all(map(_PLAIN_WORD.fullmatch, re.split(r"[\W_]+", text))) and reads_as_words(text)


def is_placeholder(value: str) -> bool:
    """Whether it is a variable, a template, an example or a mask."""
    return bool(_PLACEHOLDER.fullmatch(value))


def is_usual(value: str) -> bool:
    """Whether it is a word that often follows "password" without being one: `wrong`, `string`, `hashed`, `SHA-256`."""
    lower = value.lower()
    return lower in _USUAL or bool(_TERM.fullmatch(value)) or is_participle(lower)


def is_participle(word: str) -> bool:
    """Whether its ending marks it as a participle, an adjective or an abstract noun."""
    return word.replace("-", "").isalpha() and bool(_PARTICIPLE.fullmatch(word)) and reads_as_words(word)


Strength = Literal["password", "credential", "doubtful"]
"""What a name says of its value. A doubtful name, such as `key` or `token`, needs a value that looks random."""
Form = Literal["quoted", "variable", "setting", "code", "sentence", "own", "beside"]
"""How a value follows its name: in quotes, as in `NAME=value`, as in YAML, as in code, after "is", after "my … is", or
after a space."""


class NamedValue(NamedTuple):
    start: int
    end: int
    is_password: bool
    is_stated: bool
    """Whether a sentence says that it is one, so that even a plain word is no sample."""


_CHINESE_PASSWORDS = ("密码", "密碼", "口令", "パスワード")
_CHINESE_KEYS = ("密钥", "密鑰", "秘钥", "私钥", "金鑰", "令牌", "授权码", "授權碼")
_KEYWORDS = ("pass", "pw", "key", "token", "secret", "auth", "credential", "bearer", "psk", "sig", "jwt")
_HAN = "\u3040-\u30ff\u3400-\u9fff"
_IS = r"(?:is|was|are|will be|should be|(?:has been|was|is) (?:changed|set|reset) to|(?:changed|set|reset) to|to)"
_CHINESE_IS = r"(?:就?是|[为為は]|(?:改|换|換|设|設|设置|設置|設定|重置|更新)[成为為了]了?)"
_CLOSING = r"""(?:\\*["'`]\]?|\*\*)?"""
_OPENING = r"""\\*["'`“‘「『]"""
_SIGN = r"(?:=>|:=|[:：=＝](?![:=]))"
# Each comes between a name and its value. They are tried in this order.
_LINKS = {
    "element": r">(?=[^<\n]{1,200}</)",
    "pair": r"""["']?,?\s{1,40}["']?value["']?: *""",
    "argument": r"""["'], *(?=["'])""",
    "typed": r": *[\w.\[\]| ]{1,40}? = ",
    "chinese": rf" ?(?:[{_HAN}]{{0,8}}?{_CHINESE_IS}[:：]?|[{_HAN}]{{1,6}}[:：=＝]|[（(][^\n)）]{{1,20}}[)）][:：]) *",
    "below": rf"{_CLOSING}[:：](?:\*\*)?(?: +[|>][-+]?)? *\r?\n\s{{0,20}}(?=\S{{1,200}}(?<!:)[ \t\r]*(?:\n|$))",
    "sign": rf"{_CLOSING}[ \t]{{0,40}}{_SIGN}(?:\*\*(?= ))?[ \t\u3000]{{0,40}}",
    "sentence": rf"(?:'s|(?: (?:for|of|to|on|at|in|i)(?: [^\s,;]{{1,60}}){{1,6}}?)?"
    rf"(?: {_IS}(?: now| still| just)?:?|:))\s{{1,3}}",
    "beside": r"(?: +\|| [-–—])?[ \t]{1,3}|(?<=[^\x00-\x7f])",
}
_LINK = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _LINKS.items()))
# Only a keyword that something may follow costs a step in Python.
_FOLLOWED = (
    rf"""[\w.-]{{0,40}}+(?={_CLOSING}[ \t]*+[:=：＝>是为為]|["']?,?\s+["']?value|["'], *["']"""
    rf"| (?:is|was|for|to) | {_OPENING}| [\w-]*\d)"
)
_MENTIONS = [
    *((word, re.compile(word + _FOLLOWED, re.ASCII)) for word in _KEYWORDS),
    *((word, re.compile(word)) for word in (*_CHINESE_PASSWORDS, *_CHINESE_KEYS)),
    ("pass", re.compile(r"pass(?:word|wd|phrase|code)\b", re.ASCII)),
]
_NAMED_AFTERWARDS = re.compile(
    r" [ai]s (?:my|the|our|your|its) (?:\w+ )?password\b(?! [a-z]{5})| ?就?是我的\w{0,6}密[码碼]"
)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_FIRST_WORDS = ("api ", "access ", "secret ", "private ", "license ", "auth ", "bot ")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PASSWORD = re.compile(r"(?:pass(?:word|wd|phrase|code)|(?:^| |db|ssh|smtp)(?:pass|pwd|pw|psk))$")
_CREDENTIAL = re.compile(
    r"(?:secret|(?:api|access|secret|private|account|app|auth|client|master|signing|encryption|license|shared) ?key"
    r"|(?:api|access|refresh|auth|bearer|bot|session|private|id) ?token)$"
)
_DOUBTFUL = re.compile(r"(?:token|(?:^| )(?:key|auth|authorization|credentials?|bearer|jwt|sig|signature))$")
_NOT_SECRET = re.compile(
    r"\b(?:public|pub|publishable|cache|primary|foreign|sort|partition|idempotency|routing|object|dedup|host|session"
    r"(?= key)|page|next|continuation|sync|thought|method|function|type) (?:key|token|signature)|^(?:old ?pwd)$"
)
_ABOUT_ONE = re.compile(
    r"(?:ids?|names?|file|path|dir|ur[li]|endpoint|type|env|var|hash|len|length|count|at|mode|source|field|label|prompt"
    r"|hint|pattern|regex|re|header|prefix|format|size|limit|ttl|expiry|expires|policy|algorithm|arn|ref|command|cmd"
    r"|chars|error|message|text|fingerprint|usage)"
)
_QUOTED = re.compile(
    r"""[bfru]?(\\*["'`])(?P<plain>(?:(?!\1)(?:\\.|[^\n])){1,500}+)\1|[“‘「『【](?P<curly>[^\n”’」』】]{1,200})[”’」』】]"""
    r"|\*\*(?P<bold>[^\s*]{1,200})\*\*"
)
_BARE = re.compile(r"""["']?((?:(?!\\+[n"]|</|["'`](?:[,:)\]}>]|/>)|&(?:quot|#x27|#39|lt);)[!-~\xa1-\u1fff])++)""")
_CHINESE_BARE = re.compile(rf"[{_HAN}]{{1,12}}[!-~]*+")
_PARAMETER_END = re.compile(r"[&;#](?=[\w.%-]+(?: \w+)?=|$)")
_CLAUSE_END = re.compile(r"[.,;!)\]\"'`]*(?:[ \t]*(?:$|[\r\n，。；！、）#]|\\n)|(?<=[.,;!]) )| (?:and|but|so|now) ")
_PHRASE = re.compile(r"[a-z]{2,12}(?: [a-z]{2,12}){2,7}")
_EXPRESSION = re.compile(
    r"[(\[{*&!~@:-]*+(?P<name>[A-Za-z_$][\w$]*+(?:(?:\.|\?\.|::|->)[A-Za-z_$][\w$]*+)*+)(?P<rest>[(\[<,;)\]|].*|[:?]?)"
)
_KEY_CLASS = re.compile(r"[\w.]*(?:Key|Token|Secret)(?:[A-Z.][\w.]{2,40}|s)?(?:[(\[].*)?")
_PATH = re.compile(
    r"(?:~|\.{1,2}|\$\w+|[A-Z]:)?[/\\][\w./\\~-]*|\w+://.*|[\w./-]+\.(?:pem|key|json|txt|ya?ml|env|md|py)"
)
_MENTIONS_SECRET = re.compile(
    r"^(?!(?:my|super|top)[a-z]+$).*(?:passw|pwd|secret|token|key|credential|密码|密碼|口令|密钥|(?:Str|String|Type|Field)$)",
    re.I,
)
_OWNER = re.compile(r"\b(?:my|our) (?:[\w'-]+ ){0,3}\w+$")
_LATER_IN_SENTENCE = re.compile(r"[^\n.。；;=]{0,50}?(?:\b(?:is|was|be) |[是为為用成])[^\n.。；;=]{0,30}")
_STRONG_WORD = re.compile(r"(?<![!-~])(?=[!-~]{0,40}\d)(?=[!-~]{0,40}[a-z])(?=[!-~]{0,40}[A-Z!@#$%^&*])[!-~]{8,100}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SCHEME = re.compile(r"(?:basic|bearer|token|bot|apikey|key|digest) +")
_JUDGED_LENGTH = 100
"""A value is judged by its start, or a long line with many names would take quadratic time."""
_PAIRS = {")": "(", "]": "[", "}": "{", ">": "<"}


@lru_cache(maxsize=4096)
def strength_of(name: str) -> Strength | None:
    """Judge a variable's, a field's or a flag's name by its last words."""
    if name.endswith(_CHINESE_PASSWORDS):
        return "password"
    if name.endswith(_CHINESE_KEYS):
        return "credential"
    parts = [part.lower() for part in _NAME_PART.findall(name)]
    words = " ".join(parts)
    if not parts or _ABOUT_ONE.fullmatch(parts[-1]) or _NOT_SECRET.search(words):
        return None
    if _PASSWORD.search(words):
        return "password"
    if _CREDENTIAL.search(words) or (name.isupper() and words.endswith(" token")):
        return "credential"
    if _DOUBTFUL.search(words):
        return "doubtful"
    # One more word may say which it is, as in DB_PASSWORD_PROD.
    before = " ".join(parts[:-1])
    if name.isupper() and "passw" in before and _PASSWORD.search(before):
        return "password"
    return "doubtful" if _PASSWORD.search(before) or _CREDENTIAL.search(before) or before.endswith("token") else None


def _is_code(value: str) -> bool:
    """Whether it is a call, an attribute, or a variable that is named for a secret."""
    found = _EXPRESSION.fullmatch(value)
    if re.match(r"[a-z]\w*(?:\.[a-z]\w*)+\(", value):  # A method's name may hold digits, as b64encode does.
        return True
    if not found or not reads_as_words(name := found["name"]):
        return False
    if found["rest"][:1] in ("(", "[", "<") or (found["rest"] and "=" in found["rest"]):
        return not re.search(r"\d\d$", name) or name.islower()
    if re.search(r"\d\d", name):
        return False
    return bool(re.search(r"\.|::|->|^_", name) or _MENTIONS_SECRET.search(name)) or not re.search(r"[\d$]", name)


def _looks_random(value: str, least: int) -> bool:
    is_token = re.fullmatch(r"[\w+/=.:~%|!@#$^&*-]+", value, re.ASCII) and not _PATH.fullmatch(value)
    if len(value) < least or not is_token or re.fullmatch(r"[\d.:-]+|0x[0-9a-fA-F]{1,16}", value):
        return False
    longest = max(re.split(r"[_.:/-]", value), key=len)
    return not reads_as_words(value) and len(longest) >= min(least, 12) - 2 and not longest.isdigit()


def is_secret(name: str, strength: Strength, value: str, form: Form, *, ends_clause: bool = True) -> bool:
    """Whether this value, under this name, is a secret and not code, prose or a placeholder."""
    if len(value) < 4 or is_placeholder(value) or (strength == "password" and value.isalpha() and len({*value}) == 1):
        return False
    if strength != "password" and form not in ("quoted", "variable") and _KEY_CLASS.fullmatch(value):
        return False
    if strength == "doubtful":
        is_token = name.lower().endswith("token") or name.isupper()
        if _UUID.fullmatch(value):  # Under "key" it is far more often a record's id.
            return is_token
        return _looks_random(value, 8 if is_token and form != "beside" else 16)
    if value.startswith(("/", "~", ".")) and _PATH.fullmatch(value) and (name == "PWD" or reads_as_words(value)):
        return False
    if strength == "credential" and (form in ("sentence", "beside") or value.isdigit() or _PATH.fullmatch(value)):
        return _looks_random(value, 8 if form == "sentence" else 12) or (value.isdigit() and len(value) > 11)
    if form == "variable":
        return not (value.isdigit() and strength != "password") and (
            not is_usual(value) or is_participle(value.lower())
        )
    if is_usual(value) or (
        len(value.encode(errors="replace")) < 6 and not (strength == "password" and re.search(r"\d", value))
    ):
        return False
    if form == "own":
        return not _PATH.fullmatch(value)
    if form == "quoted":
        if re.search(r"\s", value) or not value.isascii():
            if name.isupper() and strength == "password" and not reads_as_words(value):
                return True
            is_label = _MENTIONS_SECRET.search(value) or FUNCTION_WORDS.intersection(value.lower().split())
            return (
                strength == "password"
                and not is_label
                and not re.search(r"[{%<>]|^\W|[\s.:]$|^[A-Z][a-z]+ [a-z]", value)
            )
        is_name = re.fullmatch(r"[A-Za-z_.:/-]+", value) and _MENTIONS_SECRET.search(value) and reads_as_words(value)
        return not (is_name and (value.isupper() or strength != "password" or name.isupper() == ("_" in value)))
    if re.fullmatch(r"[A-Za-z-]+", value):
        if not reads_as_words(value):
            return form != "beside" and len(value) >= 8
        is_plain_password = strength == "password" and not _MENTIONS_SECRET.search(value)
        return is_plain_password and ends_clause and form in ("setting", "sentence")
    if _is_code(value) or _PATH.fullmatch(value) or value.startswith(("--", "(", "[", "{")) & reads_as_words(value):
        return False
    if form == "beside":
        return len(value) >= 6 and bool(re.search(r"\d", value)) and not re.search(r"[(\[=]", value)
    return bool(re.search(r"\d|[!@#$%^&*+~?]", value)) or not reads_as_words(value)


def _without_punctuation(value: str) -> str:
    """Drop what ends the sentence or the expression around a value. A bracket that it opened itself is its own."""
    end = len(value)
    unopened = {last: value.count(last) - value.count(first) for last, first in _PAIRS.items()}
    while end and ((last := value[end - 1]) in ".,;:\"'`\\" or unopened.get(last, 0) > 0):
        unopened[last] = unopened.get(last, 0) - 1
        end -= 1
    return value if value.endswith("...") else value[:end]


def _bare_form(link: re.Match[str], name: str, before: str, after: str) -> Form:
    if link.lastgroup in ("sentence", "chinese"):
        # "The password to decrypt" says what it is for, and "changed to" what it is.
        lead = link.string[max(0, link.start() - 50) : link.start()]
        is_set = re.search(r"chang|set|updat", lead + link[0])
        if name == "pass" or (link[0].endswith(" to ") and not is_set):
            return "beside"
        return "own" if strength_of(name) == "password" and _OWNER.search(lead) else "sentence"
    if link.lastgroup in ("beside", "below"):
        return "setting" if name.startswith("--") else "beside"
    if link[0] == "=" and (name.isupper() or name.startswith("--") or before in ("?", "&", ";")):
        return "code" if after in (",", ")") else "variable"
    is_code = link.lastgroup == "typed" or link[0].endswith(("= ", "> ")) or after in (",", ")", ";")
    return "code" if is_code and name.isascii() else "setting"


def _bare_span(text: str, start: int, limit: int, *, in_parameters: bool) -> tuple[int, int]:
    """Find a value without quotes, which runs to the next space, or among parameters to the next of those."""
    start, end = found.span(1) if (found := _BARE.match(text, start, limit)) else (start, start)
    if in_parameters and (following := _PARAMETER_END.search(text, start, end + 20)):
        end = min(end, following.start())
    return start, start + len(_without_punctuation(text[start:end]))


def _chinese_value(text: str, link: re.Match[str]) -> NamedValue | None:
    """Match a password in Chinese. Only an equals sign or a number tells it from a remark on one."""
    found = _CHINESE_BARE.match(text, link.end())
    if found and _CLAUSE_END.match(text, found.end()) and (link[0] in ("=", "＝") or re.search(r"\d{3}", found[0])):
        return NamedValue(*found.span(), True, True)
    return None


def _value_after(text: str, lower: str, name: str, name_end: int, strength: Strength) -> NamedValue | None:
    """Match the secret that follows a name: in quotes, as a phrase, or bare."""
    if not (link := _LINK.match(lower, name_end)):
        return None
    start, is_password = link.end(), strength == "password"
    is_stated = link.lastgroup in ("sentence", "chinese") or not name.isascii()
    if name.lower() == "pass" and link[0].startswith(" ") and not link[0].startswith((" is", " =")):
        return None  # The verb.
    if name.lower() == "pass" and re.match(r"\d+\b", text[start : start + 9]):
        return None  # A count of tests.
    if name.lower().endswith("authorization") and (
        scheme := _SCHEME.match(lower, start + (text[start : start + 1] in "\"'"))
    ):
        start, strength = scheme.end(), "credential"
    if quoted := _QUOTED.match(text, start):
        group = quoted.lastgroup or 0
        # Unlike 'Password: ' + name + ': ', a value is not followed at once by more of a word.
        is_whole = not re.match(r"\w", text[quoted.end() : quoted.end() + 1], re.ASCII)
        if is_whole and is_secret(name, strength, quoted[group], "quoted"):
            is_loose = link.lastgroup == "beside" and (
                " " in quoted[group] or (quoted[1] == "`" and _is_code(quoted[group]))
            )
            if link.lastgroup == "argument":  # As in PHP's define(); not a name among others in a list.
                call = lower[max(0, name_end - len(name) - 10) : name_end - len(name) - 1].rstrip()
                is_loose = not call.endswith("define(" if is_plain_name(quoted[group]) else "(")
            return None if is_loose else NamedValue(*quoted.span(group), is_password, is_stated)
        return None
    if link.lastgroup == "argument":
        return None
    if is_password and link.lastgroup == "sentence" and (phrase := _PHRASE.match(text, start)):
        words = phrase[0].split()
        if _CLAUSE_END.match(text, phrase.end()) and FUNCTION_WORDS.isdisjoint(words):
            is_talk = any(map(is_participle, words)) or 2 * sum(map(is_usual, words)) > len(words) - 2 * (
                len(words) < 4
            )
            return None if is_talk else NamedValue(*phrase.span(), is_password, is_stated)
    if not _BARE.match(text, start, start + 3):
        return _chinese_value(text, link) if is_password and not name.isascii() else None
    before = text[max(0, name_end - len(name) - 1) : name_end - len(name)]
    in_parameters = before in ("?", "&", ";") or not is_password
    first, end = _bare_span(text, start, start + _JUDGED_LENGTH, in_parameters=in_parameters)
    form = _bare_form(link, name, before, text[end : end + 1])
    ends_clause = name.startswith("--") or link.lastgroup == "element" or bool(_CLAUSE_END.match(text, end))
    if not is_secret(name, strength, text[first:end], form, ends_clause=ends_clause):
        return None
    return NamedValue(*_bare_span(text, start, len(text), in_parameters=in_parameters), is_password, is_stated)


def _value_later(text: str, lower: str, name_end: int) -> NamedValue | None:
    """Find a strong password far from its name, as in "the password that I set today is Zx9!kLm2"."""
    if sentence := _LATER_IN_SENTENCE.match(lower, name_end):
        for word in _STRONG_WORD.finditer(text, name_end, sentence.end() + 100):
            value = _without_punctuation(word[0].lstrip("`\"'"))
            is_strong = not is_plain_name(value) or re.search(r"[!@#$%^&*]", value)
            if word.start() < sentence.end() and is_strong and is_secret("", "password", value, "beside"):
                start = word.start() + word[0].index(value)
                return NamedValue(start, start + len(value), True, True)
    return None


def _values_before(text: str, lower: str) -> Iterator[NamedValue]:
    """Find passwords that come before their name, as in "use hunter2 as the password"."""
    for found in _NAMED_AFTERWARDS.finditer(lower) if "password" in lower or "密" in lower else ():
        word = re.search(r"""(?<![!-~])["'`“]?([!-~]+?)["'`”]?$""", text[max(0, found.start() - 100) : found.start()])
        if word and is_secret("password", "password", word[1], "beside"):
            start = max(0, found.start() - 100) + word.start(1)
            yield NamedValue(start, start + len(word[1]), True, True)


def _name_before(text: str) -> str:
    """Return the name that ends this text, which may be two words, as in "API key"."""
    before = text.rstrip(_NAME_CHARACTERS)
    if before[-8:].lower().endswith(_FIRST_WORDS):
        before = before[:-1].rstrip(string.ascii_letters)
    return text[len(before) :]


def named_values(text: str, lower: str) -> Iterator[NamedValue]:
    """Find the values that a name or a sentence calls secret. `lower` is the text in lower case, of equal length."""
    ends = {found.end(): word for word, mention in _MENTIONS if word in lower for found in mention.finditer(lower)}
    yield from _values_before(text, lower)
    covered = 0
    for end in sorted(ends):
        if end <= covered:
            continue
        name = _name_before(text[max(0, end - 60) : end]) if ends[end].isascii() else ends[end]
        found = _value_after(text, lower, name, end, strength) if (strength := strength_of(name)) else None
        if not found and name.lower() in ("password", *_CHINESE_PASSWORDS):
            found = _value_later(text, lower, end)
        if found:
            covered = found.end
            yield found
