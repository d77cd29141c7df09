import random
from datetime import datetime

import pytest

from chatbot.memory import index
from chatbot.memory.query import query_for
from chatbot.memory.recall import RecallIndex
from chatbot.memory.terms import segments
from chatbot.records import Attachment, Message

WORDS = ["apple", "river", "engine", "violet", "42", "max_retries", "苹果", "河流", "发动机", "。", ".", "\n"]


def branch(*texts):
    return [
        Message(("user", "assistant")[n % 2], text, id=n + 101, position=n + 1, turn=n // 2 + 1)
        for n, text in enumerate(texts)
    ]


def holding(*texts):
    archive = RecallIndex()
    archive.extend(branch(*texts))
    return archive


def ask(archive, question, budget=500, count=len, upto=10**6, skip=(), earlier=()):
    query = query_for(question, earlier)
    return query and archive.recall(query, budget, count, upto, skip)


def texts_of(recalled):
    return [passage.text for passage in recalled.passages]


def filler(count):
    return [f"Routine note {n} on the weather." for n in range(count)]


def babble(rng):
    return " ".join(rng.choices(WORDS, k=rng.choice([0, 2, 10, 400])))


def test_passages_come_back_dated_and_labelled_under_a_header():
    messages = branch(
        "My code word is PELICAN.", "Noted.", *filler(20), "The code word for the shed is IBIS."
    )
    for message in messages:
        message.created = datetime(2024, 5, 8 + message.turn // 12, 12).timestamp()
    archive = RecallIndex()
    archive.extend(messages)
    text = ask(archive, "What is my code word?").text
    assert text.startswith(
        "Earlier excerpts that may help:\n2024-05-08:\nUser: My code word is PELICAN.\nAssistant: Noted.\n"
    )
    assert "\n05-09:\nUser: The code word for the shed is IBIS.\n(End of excerpts.)\n\n" in text


def test_an_import_without_dates_is_given_none():
    archive = RecallIndex()
    archive.extend([Message("user", "I saw a pelican.", 1, None, 1, 1, created=1e9, notes={"undated": True})])
    assert "2001" not in ask(archive, "When did I see a pelican?").text


@pytest.mark.parametrize("question", ["Where did I hike in March?", "三月我去哪里 hike 了？", "3月 hike"])
def test_a_month_that_is_named_is_preferred(question):
    messages = branch(*(f"A hike up hill {month}." for month in range(1, 13)))
    for month, message in enumerate(messages, 1):
        message.created = datetime(2024, month, 15).timestamp()
    archive = RecallIndex()
    archive.extend(messages)
    assert ask(archive, question).best == "A hike up hill 3."


def test_the_amount_follows_the_strength_of_the_match():
    archive = holding(
        *(f"The ferry to island {n} leaves from the north pier." for n in range(100)), *filler(400)
    )
    sizes = [
        len(recalled.text) if (recalled := ask(archive, question, 2000)) else 0
        for question in (
            "Which pier did the ferry leave from?",
            "Ferry, pier, crane or tug?",
            "Compare a pier with a jetty, a wharf, a quay and a marina.",
        )
    ]
    assert sizes[0] > 1500 > sizes[1] > sizes[2] == 0


@pytest.mark.parametrize(
    "request_",
    [
        "Make it shorter",
        "shorter please",
        "Can you put that in a table?",
        "Translate it into French",
        "Great, thanks!",
        "That was a bit too long.",
        "Make it sound more professional",
        "Give me that as a table",
        "Make that funnier",
        "Explain that differently",
        "Rewrite your response",
        "Fix this code",
        "再短一点",
        "翻译成英文",
        "把上面的内容整理成表格",
    ],
)
def test_reworking_the_last_reply_needs_nothing(request_):
    earlier = branch("Describe the pelican.", "It is grey.")
    assert ask(holding(request_, "A pelican flew by."), request_, earlier=earlier) is None


@pytest.mark.parametrize(
    "question", ["Which table did I book?", "Make it about my pelican", "我之前订的表格呢？", "成本是多少？"]
)
def test_the_words_of_a_rework_do_not_hide_a_real_question(question):
    assert ask(holding("I booked table 9 for my pelican.", "我订了一份表格，成本八元。"), question)


@pytest.mark.parametrize(
    "question",
    [
        "Give me that address",
        "Give me that email address",
        "Can you say that address again?",
        "Translate this address into French",
        "Put that last address in a table",
        "把这个地址发给我",
        "把刚才的地址告诉我",
    ],
)
def test_a_thing_that_is_pointed_at_by_name_is_recalled(question):
    fact = "The address is 9 Quay Lane." if question.isascii() else "地址是码头路九号。"
    earlier = branch("Describe the pelican.", "It is grey.")
    assert fact in ask(holding(fact, *filler(30)), question, earlier=earlier).text


@pytest.mark.parametrize(
    "question",
    [
        "仓库里那批进口咖啡豆的供应商叫什么名字，合同约定的交货日期是哪天？",
        "请列出咖啡豆供应商合同中关于违约责任和争议解决方式的全部条款以及对应的赔偿金额",
        "把这批进口咖啡豆的供应商、合同编号、交货日期和付款方式整理出来，存成Excel",
    ],
)
def test_a_long_question_in_chinese_is_searched(question):
    fact = "进口咖啡豆的供应商是云岭贸易，合同约定的交货日期是三月五日，违约责任和赔偿金额另议。"
    assert fact in ask(holding(fact, *filler(30)), question).text


@pytest.mark.parametrize(
    ("fact", "before", "follow_up"),
    [
        ("My cats are Miso and Tofu.", ["What is my first cat called?"], "and the second one?"),
        (
            "My cats are Miso, Tofu and Udon.",
            ["What is my first cat called?", "And the second?"],
            "And the third?",
        ),
        ("我的两只猫叫团子和年糕。", ["我的第一只猫叫什么？"], "那第二只呢？"),
    ],
)
def test_a_follow_up_is_searched_with_the_turn_that_it_follows(fact, before, follow_up):
    archive = holding(fact, *filler(30))
    earlier = branch(*(text for question in before for text in (question, "That one.")))
    assert ask(archive, follow_up) is None
    assert fact in ask(archive, follow_up, earlier=earlier).text


def test_what_is_still_in_the_prompt_is_not_recalled():
    archive = holding("pelican one", *filler(20), "pelican two")
    assert "pelican two" not in ask(archive, "pelican", upto=21).text
    assert ask(archive, "two", upto=21) is None


@pytest.mark.parametrize(
    ("question", "header"),
    [("Redis 的 port 是多少？", "以下"), ("Which port did 小王 give Redis?", "Earlier")],
)
def test_the_header_is_in_the_language_of_the_question(question, header):
    assert ask(holding("Redis is on port 6380."), question, 500).text.startswith(header)


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("We went camping by the lakes.", "Where did we camp?"),
        ("The ticket is ZX-4471.", "zx-4471?"),
        ("Set max_retries to 9.", "How many retries?"),
        ("The PIN is 830412.", "８３０４１２"),
        ("Meet at Café Zoë.", "Which cafe?"),
        ("我的暗号是蓝色鲸鱼。", "暗号是什么？"),
        ("我养了一只猫，名叫团子。", "我的猫呢？"),
        ("服务器用的是Ubuntu系统。", "ubuntu"),
        ("Пароль от сейфа: ландыш.", "пароль?"),
        ("𠮷野家在二楼。", "𠮷野家在哪？"),
        ("Odd \0 bytes \ud800 then pelican.", "pelican"),
    ],
    ids=ascii,
)
def test_a_fact_is_found_among_other_turns(fact, question):
    assert fact in ask(holding(*filler(30), fact, *filler(30)), question, 150).text


def test_an_identifier_beats_its_parts_in_another_order():
    archive = holding("Host 10.0.3.7 is red.", *filler(20), "Host 10.7.0.3 is tan.", *filler(20))
    assert ask(archive, "10.0.3.7").best == "Host 10.0.3.7 is red."


@pytest.mark.parametrize(
    "question", ["", "hi", "Thanks!", "What is it?", "谢谢", "好的，你呢", "zebra", "今天气温如何"]
)
def test_nothing_comes_back_when_nothing_matches(question):
    archive = holding("hi, what is it? Thanks!", "谢谢，好的，你呢？我昨天买了书。")
    assert ask(archive, question, 500) is None
    assert ask(RecallIndex(), question, 500) is None


@pytest.mark.parametrize(
    "noise",
    [
        '"',
        "NEAR(a b) OR NOT",
        "terms: ^x* {y} -",
        "\0",
        "\ud800",
        "'; --",
        "ำ ᦰ _",
        "x" * 10**6,
        "字词 " * 10**5,
    ],
    ids=lambda noise: ascii(noise[:12]),
)
def test_any_question_is_plain_text(noise):
    archive = holding("The pelican is grey.")
    assert ask(archive, f"{noise} pelican", 500)
    assert ask(archive, f"pelican {noise}", 500)


def test_the_answer_beside_a_match_comes_too_in_conversation_order():
    texts = [*filler(20), "Suggest a name for the boat.", "Marigold.", *filler(20), "The boat sank."]
    passages = ask(holding(*texts), "What name did the boat get?", 700).passages
    found = [(passage.origin.turn, passage.text) for passage in passages]
    assert {(11, "Marigold."), (22, "The boat sank.")} <= set(found)
    assert [turn for turn, _ in found] == sorted(turn for turn, _ in found)


def test_pinned_and_unsendable_messages_stay_out():
    messages = branch("pelican pinned", "pelican failed", "pelican kept")
    messages[1].status = "failed"
    archive = RecallIndex()
    archive.extend(messages)
    assert texts_of(ask(archive, "pelican", skip={101})) == ["pelican kept"]
    assert ask(archive, "pinned", 500, skip={101}) is None


def test_attached_text_and_tool_results_are_searched():
    archive = RecallIndex()
    archive.extend([Message("user", "See this.", 1, position=1, turn=1, preface="Budget: 310\n")])
    archive.extend([Message("tool", "Rainfall: 12 mm", 2, position=2, turn=1)])
    assert "Budget: 310\nSee this." in ask(archive, "budget", 500).text
    assert "Tool: Rainfall: 12 mm" in ask(archive, "rainfall", 500).text


@pytest.mark.parametrize(
    ("padding", "fact", "question"),
    [
        ("Nothing happened that day. ", "The vault code is 7291. ", "What is the vault code?"),
        ("那天什么事也没有发生。", "保险柜的密码是7291。", "保险柜密码是多少？"),
        ("1001,2002,3003\n", "7291,8,9\n", "Which row has 7291?"),
    ],
)
def test_a_fact_inside_a_huge_paste_or_file_comes_back(padding, fact, question):
    text = padding * 5000 + fact + padding * 5000
    filed = RecallIndex([Attachment("log.txt", text, 0)])
    for archive, place in ((holding(text), (1, None)), (filed, (None, "log.txt"))):
        passages = ask(archive, question, 1000).passages
        assert any(fact.strip() in p.text for p in passages)
        assert all(p.text in text and (p.origin.turn, p.origin.file) == place for p in passages)


def test_common_words_still_find_the_old_turn_that_has_them_all():
    texts = ["north apples", "south pears"] * 600
    assert "north pears" in ask(holding("north pears", *texts), "north pears", 150).text


def test_when_every_turn_matches_alike_the_newest_come_back():
    archive = holding(*["The same again, pelican."] * 6000)
    passages = ask(archive, "pelican", 300).passages
    assert passages[0].origin.turn > 2990


def test_truncating_forgets_later_messages_and_keeps_files():
    archive = RecallIndex([Attachment("birds.txt", "ibis", 1)])
    archive.extend(branch("pelican", "heron", "stork"))
    archive.truncate(2)
    assert (archive.last_id, archive.last_position, archive.size) == (102, 2, 16)
    assert ask(archive, "stork", 500) is None
    archive.truncate(0)
    assert (archive.last_id, archive.last_position, archive.size) == (0, 0, 4)
    assert texts_of(ask(archive, "ibis heron")) == ["ibis"]


def test_pieces_join_back_into_their_text():
    rng = random.Random(1)
    for text in [*(babble(rng) for _ in range(50)), "x" * 5000, "😀" * 5000, "9" * 5000]:
        assert "".join(segments(text)) == text
        assert all(0 < len(piece) <= 700 for piece in segments(text))


@pytest.mark.parametrize("count", [len, lambda text: len(text) ** 2 // 300], ids=["additive", "not additive"])
def test_the_block_is_verbatim_and_never_exceeds_its_budget(count):
    rng = random.Random(2)
    texts = [babble(rng) for _ in range(40)]
    archive = holding(*texts)
    results = {budget: ask(archive, rng.choice(WORDS[:9]), budget, count) for budget in range(0, 3000, 23)}
    assert sum(map(bool, results.values())) > 100
    for budget, recalled in results.items():
        if recalled:
            assert count(recalled.text) <= budget
            for passage in recalled.passages:
                assert passage.text in recalled.text
                assert passage.text in texts[passage.origin.id - 101]


@pytest.mark.parametrize("seed", range(12))
def test_the_result_depends_only_on_what_is_held(seed, monkeypatch):
    if seed % 2:  # as in a very long session
        monkeypatch.setattr(index, "UNSORTED", 300)
    rng = random.Random(seed)
    texts = [f"{babble(rng)} item{n % 7}" for n in range(40)]
    files = [Attachment(f"{n}.txt", babble(rng), 0) for n in range(3)]
    direct, winding = RecallIndex(files), RecallIndex(files)
    direct.extend(branch(*texts))
    while (held := winding.last_position) < len(texts):
        winding.extend(branch(*texts[:held], babble(rng), babble(rng))[held:])
        ask(winding, "apple 苹果")
        winding.truncate(max(0, held - rng.randrange(2)))
        winding.extend(branch(*texts)[winding.last_position : held + rng.randint(1, 6)])

    assert (winding.size, winding.last_id) == (direct.size, direct.last_id)
    for _ in range(10):
        question = " ".join([*rng.sample(WORDS, 3), f"item{rng.randrange(14)}"])
        assert ask(winding, question, 2500) == ask(direct, question, 2500)
