"""Telling words, names and placeholders from values that may be secret."""

import re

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
