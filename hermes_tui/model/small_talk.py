"""Which prompts say something, and which only greet, call for attention or try the line."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import islice

from hermes_tui.text.fold import fold

_LONGEST = 100
_MOST_SKIPPED = 8
# Case, accents, punctuation, doubled letters and Traditional characters make no difference. Model-written.
_PHRASES = """
hi, hihi, hai, hiya, hey, heya, hello, hallo, hullo, howdy, yo, oi, ahoy, greetings, sup, wassup, whatsup, what's up,
morning, afternoon, evening, good morning, good afternoon, good evening, good day, g'day, gm, happy new year,
how are you, how are u, how r u, how're you, how are you doing, how you doing, how's it going, how are things,
are you there, are u there, r u there, you there, u there, are you here, still there, are you still there,
anyone there, anybody there, is anyone there, is anybody there, anyone here, anyone home, anybody home,
are you awake, you awake, are you up, you up, are you alive, are you online, are you around, you around, are you ready,
can you hear me, is this working, does this work, is this thing on, are you working, test, testing, test 123, ping,
help me, can you help, can you help me, could you help me, i need help, i need your help, got a minute, got a sec,
i have a question, quick question, excuse me, please, ok, okay, thanks, thank you, hm, um, uh, oh, well, so,
there, again, today, all, everyone, hermes, agent, bot, assistant, buddy, friend, my friend, mate, man, dude, bro,
你好, 您好, 你们好, 大家好, 哈喽, 哈啰, 哈罗, 嗨, 嘿, 喂, 早, 早安, 早上好, 上午好, 中午好, 午安, 下午好, 晚上好, 晚安,
早晨, 新年好, 在, 在不, 在没, 你在, 您在, 还在, 你还在, 在线, 你在线, 有人, 有空, 忙, 喺度, 你喺度, 喺唔喺度,
最近怎么样, 能听到, 听得到, 收到, 测试, 测试一下, 试试, 请问, 问一下, 问个问题, 我有个问题, 帮个忙, 帮我个忙,
打扰一下, 谢谢, 好, 好的, 嗯, 哦, 吗, 嘛, 么, 呢, 啊, 呀, 哇, 啦, 哈, 助手, 小助手, 朋友, ni hao, nihao, zai ma, zaima,
こんにちは, こんにちわ, こんばんは, おはよう, ございます, もしもし, やあ, どうも, ハロー, はじめまして, お疲れ様,
お疲れ様です, すみません, いますか, いる, 元気, 元気ですか, お元気ですか, テスト, konnichiwa,
안녕, 안녕하세요, 안녕하십니까, 여보세요, 하이, 저기요, 있어, 있어요, 거기 있어, 계세요, 반가워, 반갑습니다, 테스트,
hola, buenas, buenos días, buen día, buenas tardes, buenas noches, qué tal, cómo estás, estás ahí, hay alguien, prueba,
olá, bom dia, boa tarde, boa noite, tudo bem, tudo bom, e aí, está aí, tá aí, você está aí, teste,
bonjour, bonsoir, salut, coucou, allô, ça va, comment ça va, tu es là, t'es là, vous êtes là,
guten morgen, guten tag, guten abend, moin, servus, grüß gott, grüezi, huhu, wie geht's, wie geht es dir, bist du da,
ciao, salve, buongiorno, buonasera, come stai, come va, ci sei, prova, hoi, goedemorgen, goedemiddag, ben je er,
hej, hejsan, hei, moi, god morgon, god morgen, cześć, dzień dobry, witam, siema, jesteś tam, ahoj,
dobrý den, szia, bună,
привет, приветик, здравствуй, здравствуйте, добрый день, доброе утро, добрый вечер, как дела, ты тут, ты здесь, алло,
ау, тест, проверка, привіт, вітаю, добрий день, доброго дня, здравей, γεια, γεια σου, γεια σας, καλημέρα, καλησπέρα,
merhaba, selam, günaydın, nasılsın, orada mısın, مرحبا, أهلا, السلام عليكم, صباح الخير, مساء الخير, كيف حالك, سلام,
salam, assalamualaikum, שלום, היי, בוקר טוב, מה נשמע, नमस्ते, नमस्कार, हेलो, कैसे हो, namaste, হ্যালো, வணக்கம்,
สวัสดี, สวัสดีครับ, สวัสดีค่ะ, xin chào, chào, chào bạn, selamat pagi, selamat siang, selamat malam, apa kabar,
kumusta, kamusta, jambo, habari, aloha
"""


def _words(text: str) -> tuple[str, ...]:
    """Split a text into folded words. Each Chinese or Japanese character is one."""
    plain = re.sub(r"([^\W\d])\1+", r"\1", re.sub("['’ー]", "", fold(text)))
    return tuple(re.findall(r"(?=\w)(?:[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+)", plain))


@cache
def _phrases(in_latin_letters: bool) -> frozenset[tuple[str, ...]]:
    """Give the phrases in Latin letters, or the others. Folding the others would add 6 ms to every `list`."""
    return frozenset(_words(each) for each in _PHRASES.split(",") if (each.strip() < "ɐ") == in_latin_letters)


def says_something(prompt: str) -> bool:
    """Tell whether a prompt is more than small talk, signs and emoji."""
    if len(prompt) > _LONGEST:
        return True
    words = _words(prompt.removeprefix("/start"))  # Telegram opens every chat with that.
    covered = {0}
    for end in range(1, len(words) + 1):
        if any(words[start:end] in _phrases(words[start] < "ɐ") for start in covered):
            covered.add(end)
    return len(words) not in covered


def first_telling(prompts: Iterable[str]) -> str:
    """Pick the first of a conversation's opening prompts that says something, or else its very first."""
    first = ""
    for prompt in islice(prompts, _MOST_SKIPPED + 1):
        if says_something(prompt):
            return prompt
        first = first or prompt
    return first
