import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from chatbot.memory import index
from chatbot.memory.recall import Passage, RecallIndex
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


def filler(count):
    return [f"Routine note {n} on the weather." for n in range(count)]


def babble(rng):
    return " ".join(rng.choices(WORDS, k=rng.choice([0, 2, 10, 400])))


def test_one_turn_comes_back_labelled_under_a_header():
    recalled = holding("My code word is PELICAN.", "Noted.").recall("What is my code word?", 500, len)
    assert recalled.text == (
        "Earlier excerpts that may help (# is the turn):\n"
        "#1 User: My code word is PELICAN.\nAssistant: Noted.\n(End of excerpts.)\n\n"
    )
    assert recalled.passages == (Passage("My code word is PELICAN.", 1, None), Passage("Noted.", 1, None))


@pytest.mark.parametrize(
    ("question", "header"),
    [("Redis 的 port 是多少？", "以下"), ("Which port did 小王 give Redis?", "Earlier")],
)
def test_the_header_is_in_the_language_of_the_question(question, header):
    assert holding("Redis is on port 6380.").recall(question, 500, len).text.startswith(header)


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
        ("Odd \0 bytes \ud800 then pelican.", "pelican"),
    ],
    ids=ascii,
)
def test_a_fact_is_found_among_other_turns(fact, question):
    assert fact in holding(*filler(30), fact, *filler(30)).recall(question, 150, len).text


def test_an_identifier_beats_its_parts_in_another_order():
    archive = holding("Host 10.0.3.7 is red.", *filler(20), "Host 10.7.0.3 is tan.", *filler(20))
    assert [p.text for p in archive.recall("10.0.3.7", 105, len).passages] == ["Host 10.0.3.7 is red."]


@pytest.mark.parametrize(
    "question", ["", "hi", "Thanks!", "What is it?", "谢谢", "好的，你呢", "zebra", "今天气温如何"]
)
def test_nothing_comes_back_when_nothing_matches(question):
    archive = holding("hi, what is it? Thanks!", "谢谢，好的，你呢？我昨天买了书。")
    assert archive.recall(question, 500, len) is None
    assert RecallIndex().recall(question, 500, len) is None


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
    assert archive.recall(f"{noise} pelican", 500, len)
    assert archive.recall(f"pelican {noise}", 500, len)


def test_the_answer_beside_a_match_comes_too_in_conversation_order():
    texts = [*filler(20), "Suggest a name for the boat.", "Marigold.", *filler(20), "The boat sank."]
    passages = holding(*texts).recall("What name did the boat get?", 700, len).passages
    assert Passage("Marigold.", 11, None) in passages
    assert Passage("The boat sank.", 22, None) in passages
    assert [p.turn for p in passages] == sorted(p.turn for p in passages)


def test_pinned_and_unsendable_messages_stay_out():
    messages = branch("pelican pinned", "pelican failed", "pelican kept")
    messages[1].status = "failed"
    archive = RecallIndex()
    archive.extend(messages)
    assert [p.text for p in archive.recall("pelican", 500, len, skip={101}).passages] == ["pelican kept"]
    assert archive.recall("pinned", 500, len, skip={101}) is None


def test_attached_text_and_tool_results_are_searched():
    archive = RecallIndex()
    archive.extend([Message("user", "See this.", 1, position=1, turn=1, preface="Budget: 310\n")])
    archive.extend([Message("tool", "Rainfall: 12 mm", 2, position=2, turn=1)])
    assert "Budget: 310\nSee this." in archive.recall("budget", 500, len).text
    assert "Tool: Rainfall: 12 mm" in archive.recall("rainfall", 500, len).text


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
    filed = RecallIndex()
    filed.add_file(Attachment("log.txt", text, 0, id=7))
    filed.add_file(Attachment("log.txt", text, 0, id=7))
    assert (filed.file_ids, filed.size, filed.last_position) == ({7}, len(text), 0)
    for archive, place in ((holding(text), (1, None)), (filed, (None, "log.txt"))):
        passages = archive.recall(question, 1000, len).passages
        assert any(fact.strip() in p.text for p in passages)
        assert all(p.text in text and (p.turn, p.file) == place for p in passages)


def test_common_words_still_find_the_old_turn_that_has_them_all():
    texts = ["north apples", "south pears"] * (2 * index.RARE)
    assert "north pears" in holding("north pears", *texts).recall("north pears", 150, len).text


def test_when_every_turn_matches_alike_the_newest_come_back():
    archive = holding(*["The same again, pelican."] * (index.MAX_READ + 2))
    passages = archive.recall("pelican", 300, len).passages
    assert passages[0].turn > index.MAX_READ // 2 - 10


def test_truncating_forgets_later_messages_and_keeps_files():
    archive = holding("pelican", "heron", "stork")
    archive.add_file(Attachment("birds.txt", "ibis", 1, id=1))
    archive.truncate(2)
    assert (archive.last_id, archive.last_position, archive.size) == (102, 2, 16)
    assert archive.recall("stork", 500, len) is None
    archive.truncate(0)
    assert (archive.last_id, archive.last_position, archive.size) == (0, 0, 4)
    assert archive.recall("ibis heron", 500, len).passages == (Passage("ibis", None, "birds.txt"),)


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
    results = {budget: archive.recall(rng.choice(WORDS[:9]), budget, count) for budget in range(0, 3000, 23)}
    assert sum(map(bool, results.values())) > 100
    for budget, recalled in results.items():
        if recalled:
            assert count(recalled.text) <= budget
            for passage in recalled.passages:
                assert passage.text in recalled.text
                assert any(passage.text in text for text in texts[2 * passage.turn - 2 : 2 * passage.turn])


@pytest.mark.parametrize("seed", range(12))
def test_the_result_depends_only_on_what_is_held(seed, monkeypatch):
    if seed % 2:  # bounds so low that they bite, as in a very long session
        for name, value in {"RARE": 12, "MAX_SCORED": 20, "MAX_READ": 90, "NEWEST": 5}.items():
            monkeypatch.setattr(index, name, value)
    rng = random.Random(seed)
    texts = [f"{babble(rng)} item{n % 7}" for n in range(40)]
    files = [Attachment(f"{n}.txt", babble(rng), 0, id=n) for n in range(3)]
    direct = holding(*texts)
    for file in files:
        direct.add_file(file)

    winding = RecallIndex()
    while (held := winding.last_position) < len(texts):
        winding.add_file(rng.choice(files))
        winding.extend(branch(*texts[:held], babble(rng), babble(rng))[held:])
        winding.recall("apple", 500, len)
        winding.truncate(max(0, held - rng.randrange(2)))
        winding.extend(branch(*texts)[winding.last_position : held + rng.randint(1, 6)])
    for file in files:
        winding.add_file(file)

    assert (winding.size, winding.last_id) == (direct.size, direct.last_id)
    for _ in range(10):
        question = " ".join([*rng.sample(WORDS, 3), f"item{rng.randrange(14)}"])
        assert winding.recall(question, 2500, len) == direct.recall(question, 2500, len)


def test_threads_that_catch_up_at_once_add_each_message_once():
    texts = filler(600)
    archive = RecallIndex()

    def catch_up(_):
        archive.extend(branch(*texts))
        return archive.recall("note 77", 300, len)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(catch_up, range(8))) == {holding(*texts).recall("note 77", 300, len)}
    assert archive.size == sum(map(len, texts))
