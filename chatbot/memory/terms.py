"""Text as the index sees it: verbatim segments, and terms made the same way for segments and questions."""

import operator
import re
import unicodedata
from collections.abc import Iterator

from chatbot.locales import Language

SEGMENT_BULK = 700  # about 150 tokens
QUESTION_ENDS = 400  # a long paste has its question at the start or at the end
MAX_TERMS = 40

# Where to cut, best first.
BREAKS = (
    ("\n\n",),
    ("\n",),
    ("。", "！", "？", ". ", "! ", "? "),
    ("；", "，", "、", "; ", ", "),
    (" ",),
    (",",),
)

HAN = "\u3400-\u9fff\U00020000-\U0003134f"
UNSPACED = re.compile(f"[{HAN}\u3041-\u30fa\u30fc\uac00-\ud7a3]+")
UNSPACED_PROSE = re.compile(f"{UNSPACED.pattern[:-2]}，。、；：？！]+")
WORD = re.compile(r"[^\W_]+")
SPACED_WORD = re.compile(rf"[^\W_{UNSPACED.pattern[1:]}")
COMPOUND = re.compile(r"[^\W_]+(?:[-_.:/@][^\W_]+)*")
UNSTORABLE = re.compile("[\0\ud800-\udfff]")

ENGLISH_STOPS = """
a about after again all also am an and any anything are aren as at be because been before being both but by
can could couldn d did didn do does doesn doing don done during each else ever for from had hadn has hasn
have haven having he her here hers herself him himself his how i if in into is isn it its itself just let ll
m many me might more most much must my myself no nor not now of off on once one ones only or other our ours
out over re s shall she should shouldn so some something such t than that the their theirs them themselves
then there these they this those through to too up us ve very was wasn we were weren what when where whether
which while who whom whose why will with would wouldn you your yours yourself
hi hello hey thanks thank ok okay yes yeah yep sure please bye goodbye continue
earlier mention mentioned remember remind said say tell told
"""
CHINESE_STOPS = """
为什么 怎么样 什么时候 是不是 有没有 能不能 告诉我 还记得 什么 怎么 怎样 如何 多少 哪里 哪儿 哪个
哪些 哪一 我们 你们 他们 她们 咱们 这个 那个 这些 那些 这样 那样 一下 一个 可以 是否 还是 或者
因为 所以 但是 如果 然后 已经 之前 以前 刚才 记得 说过 提到 提过 来着 请问 为了 为何 多大 多久
哪天 哪位 哪种 谢谢 多谢 感谢 你好 您好 好的 再见 继续 知道 明白 收到
"""
STOP_WORDS = frozenset(ENGLISH_STOPS.split())
STOP_PHRASES = re.compile("|".join(CHINESE_STOPS.split()))
# Empty alone, but each may be half of a word: 的 in 目的, 在 in 在线.
STOP_CHARACTERS = frozenset(
    "的了吗呢吧啊呀哦嗯哈啦嘛我你您他她它们是在有和与及或就都"
    "也还又很不没这那哪谁几个把被给对从到要会能请说好一么得着过"
)


def bulk(text: str) -> int:
    """Roughly four for each token, in any language: UTF-8 bytes, with a digit as a token of its own."""
    encoded = text.encode(errors="replace")
    return 4 * len(encoded) - 3 * len(encoded.translate(None, b"0123456789"))


def segments(text: str) -> Iterator[str]:
    """Cuts at the most natural break in reach. The segments join back into `text`."""
    start = 0
    while start < len(text):
        window = text[start : start + SEGMENT_BULK]
        reach = len(window) * SEGMENT_BULK // max(bulk(window), SEGMENT_BULK)
        if start + reach < len(text):
            reach = last_break(window[:reach])
        yield window[:reach]
        start += reach


def last_break(text: str) -> int:
    for marks in BREAKS:
        at, mark = max((text.rfind(mark, len(text) // 2), mark) for mark in marks)
        if at >= 0:
            return at + len(mark)
    return len(text)


def normal(text: str) -> str:
    return UNSTORABLE.sub(" ", unicodedata.normalize("NFKC", text))


def grams(run: str) -> list[str]:
    """Chinese has no spaces. Pairs of characters stand in for words, and single ones catch a rewording."""
    return [*map(operator.add, run, run[1:]), *run]


def spaced(text: str) -> str:
    """What is left of `text` without Chinese and the like. The index itself folds case and stems English."""
    return text.replace("\0", " ") if text.isascii() else normal(UNSPACED_PROSE.sub(" ", text))


def ends(question: str) -> str:
    if len(question) <= 2 * QUESTION_ENDS:
        return question
    return f"{question[:QUESTION_ENDS]} {question[-QUESTION_ENDS:]}"


def all_terms(question: str) -> list[str]:
    """A term holds only letters, digits and spaces, so it is never query syntax."""
    text = STOP_PHRASES.sub(" ", normal(ends(question)).lower())
    terms = []
    for part in re.split(f"({UNSPACED.pattern})", text):
        if UNSPACED.match(part):
            terms += [gram for gram in grams(part) if not STOP_CHARACTERS.issuperset(gram)]
            continue
        for compound in COMPOUND.findall(part):
            words = WORD.findall(compound)
            terms += [word for word in words if word not in STOP_WORDS]
            if len(words) > 1:  # 10.0.3.7 or max_retries, as a phrase
                terms.append(" ".join(words))
    return list(dict.fromkeys(terms))


def search_terms(question: str) -> list[str]:
    """Those to look for."""
    terms = all_terms(question)
    if len(terms) > MAX_TERMS:  # a long question has words enough without single characters
        terms = [term for term in terms if not is_character(term)]
    return terms if len(terms) <= MAX_TERMS else terms[: MAX_TERMS // 2] + terms[-MAX_TERMS // 2 :]


def is_character(term: str) -> bool:
    return len(term) == 1 and bool(UNSPACED.match(term))


def language_of(question: str) -> Language:
    text = ends(question)
    # A Chinese question often quotes English names, and an English one a few characters.
    return "zh" if len(re.findall(f"[{HAN}]", text)) > len(re.findall("[A-Za-z]+", text)) / 2 else "en"
