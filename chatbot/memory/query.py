"""What to search for, given a question and the turn that it follows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from chatbot.locales import Language
from chatbot.memory.terms import (
    UNSPACED,
    all_terms,
    bulk,
    ends,
    is_character,
    language_of,
    normal,
    search_terms,
)
from chatbot.records import Message

SHORT_BULK = 90  # about twenty words: a longer message stands on its own
OWN_SUBJECT_WORDS = 3  # and so does one with more words than this of its own
CONTEXT_CHARS = 240  # of the question and the reply that a follow-up leans on

# Speaks of what was said before.
_PAST = re.compile(
    r"\b(did|was|were|had|earlier|before|previous\w*|ago|remember|remind|recall|mention\w*|said|told)\b"
    r"|之前|以前|先前|上次|当时|当初|最初|最早|后来|记得|来着|[说提讲聊问]过|提到"
)
# Speaks of the user's own affairs. "Tell me" and "how do I" do not.
_PERSONAL = re.compile(
    r"\b(my|mine|our|ours|we|am i|about me)\b|(?<!how do )(?<!how can )(?<!should )\bi\b(?! need| want)"
    r"|(?<![帮给替教诉])[我咱](?![想要])|家里"
)
_ASKS = re.compile(r"\b(what|which|who|when|where|why|how)\b|^\W*and\b|什么|哪|谁|多|几|呢")
_FOLLOW_UP = re.compile(
    r"^\W*(and|but|so|then|also|(what|how) about|why( not)?\W*$)\b"
    r"|\b(it|its|he|she|him|his|her|they|them|their|there|those|ones?|that)\b"
    r"|^\W*(那|还有|然后|为什么\W*$)|呢\W*$|[他她它]|[这那另]一?[个些家位种]|第.[个家位种]"
)
# Asks for the last reply in another form.
_REWORK = re.compile(
    r"\b(make|put|say|keep|turn|give me|do|write|explain|translate|summari[sz]e|simplify|shorten|expand"
    r"|format|convert|fix|polish|improve|re(write|phrase|word|do|format)) (it|that|this|them"
    r"|the above|your)\b"
    r"|^\W*(try again|go on|keep going|carry on|too (long|short)|(be )?(more|less) \w+)\b"
    r"|^\W*(把|将)(它|这|上面|以上|刚才)|^\W*(再|更|太|别那么).{1,6}(一点|一些|点|些|了)\W*$|"
    r"换[个种](说法|写法|方式|风格)|重新?[说写来]"
)
# Points at a thing by its name, as in "give me that address". In "make that funnier" nothing is named.
_POINTS_AT = re.compile(
    r"(?<!make )(?<!keep )\b(that|this|your) ((last|first|same|other) )?(?P<name>\w+)\b"
    r"|^\W*[把将](这|上面|刚才)(?P<wanted>.+?)(发?给我|发我|告诉我)\W*$"
)
# What a reply itself is called, and how else it may be put.
_REPLY_WORDS = """
response message text code script function poem story essay email letter draft summary explanation section
part line output further slower faster backwards differently formally casually concisely clearly
like without using way
"""
_MONTH_NAMES = """
january february march april may june july august september october november december
一 二 三 四 五 六 七 八 九 十 十一 十二
"""
_MONTHS = _MONTH_NAMES.split()
_MONTH = re.compile(
    rf"(\b(in|on|of|last|during|early|late)|\d(st|nd|rd|th)?) (?P<name>{'|'.join(_MONTHS[:12])})\b"
    r"|(?P<number>1[0-2]|[1-9]|十[一二]?|[一二三四五六七八九])月"
)
# A message made of nothing but these has no subject of its own.
_NO_SUBJECT = """
shorter longer simpler short brief briefly concise formal casual polite politely friendly friendlier plain
simple simply clearer better fewer less detail details detailed tone style word words sentence sentences
paragraph bullet bullets point points list table json markdown example examples last answer reply version
rewrite rephrase translate shorten simplify expand elaborate summarise summarize fix typo typos grammar add
make give use try go one english chinese french spanish german japanese
great good nice cool perfect awesome wow haha lol help helps helped helpful lot morning evening night got
long bit little sound professional technical want need
短 长 改 成 用 讲 帮 再 更 加 棒 太 点
"""
_NO_SUBJECT_WORDS = frozenset(_NO_SUBJECT.split())
_NO_SUBJECT_PHRASES = re.compile(
    "翻译|[中英日法德韩][文语]|简[短单洁化]|精简|详细|具体|展开|扩写|缩短|润色|改写|整理|总结|概括|表格|列表|要点"
    "|语气|客气|礼貌|正式|口语|通俗|大白话|错别字|例子|举例|上面|内容|回答|最后|一[点些遍]|接着|不错|帮助|有意思"
    "|[早晚]上好"
)


@dataclass(frozen=True, slots=True)
class Query:
    # Each is searched as one text: the question alone, then with what it may lean on.
    readings: tuple[tuple[str, ...], ...]
    language: Language
    personal: bool = False  # it asks about the user
    past: bool = False  # or about what happened or was said
    month: int = 0  # that it names, from 1

    @classmethod
    def of_tool(cls, words: str) -> "Query":
        return cls(((ends(words),),), language_of(words), past=True)


def query_for(question: str, earlier: Sequence[Message] = ()) -> Query | None:
    """None when the question needs nothing from the past. `earlier` are the messages just before it."""
    text = ends(question)
    plain = normal(text).lower().strip()
    personal, past = bool(_PERSONAL.search(plain)), bool(_PAST.search(plain))
    looks_back, subject = personal or past, _subject_words(plain)
    if not looks_back and subject < OWN_SUBJECT_WORDS and _REWORK.search(plain) and not _names_a_thing(plain):
        return None
    # "That was too long" has words, but none of its own.
    if not subject and search_terms(plain) and not _ASKS.search(plain):
        return None
    readings: list[tuple[str, ...]] = [(text,)] if looks_back or subject else []
    if _follows_up(plain):
        asked, answered = _last_turn(earlier)
        readings += [(text, asked), (text, asked, answered)] if asked else []
    return Query(tuple(readings), language_of(question), personal, past, _month(plain)) if readings else None


def _names_a_thing(plain: str) -> bool:
    names = (found["name"] or found["wanted"] for found in _POINTS_AT.finditer(plain))
    the_reply = () if "give me" in plain else _REPLY_WORDS.split()  # "give me that code" may be a door's
    return any(name not in the_reply and _subject_words(name) >= 1 for name in names)


def _month(plain: str) -> int:
    if named := _MONTH.search(plain):
        number = named["number"] or ""
        return int(number) if number.isdigit() else _MONTHS.index(named["name"] or number) % 12 + 1
    return 0


def _follows_up(plain: str) -> bool:
    short = bulk(plain) <= SHORT_BULK and _subject_words(plain) <= OWN_SUBJECT_WORDS
    return short and bool(_FOLLOW_UP.search(plain))


def _subject_words(plain: str) -> float:
    """About how many words name what the message is about. A Chinese word is two characters."""
    terms = [term for term in all_terms(_NO_SUBJECT_PHRASES.sub(" ", plain)) if term not in _NO_SUBJECT_WORDS]
    return sum(0.5 if is_character(term) else not UNSPACED.match(term) for term in terms)


def _last_turn(earlier: Sequence[Message]) -> tuple[str, str]:
    """The start of the last reply, and of the question that began a run of follow-ups."""
    said = [message for message in reversed(earlier) if message.sendable and message.content]
    asked = [message.content[:CONTEXT_CHARS] for message in said if message.role == "user"]
    opening = next((text for text in asked if not _follows_up(normal(text).lower())), "")
    answered = next((message.content[:CONTEXT_CHARS] for message in said if message.role == "assistant"), "")
    return " ".join(dict.fromkeys(filter(None, [opening, *asked[:1]]))), answered
