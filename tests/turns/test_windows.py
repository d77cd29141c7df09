"""Windows that a server teaches, by refusing a prompt or by cutting it."""

from os.path import commonprefix

import pytest

from chatbot.service import Service
from tests.support import standin_rules as rules
from tests.support.chats import words
from tests.support.engines import Billing, Plain, Vllm, catalogue, dropping_oldest, notices, open_chat
from tests.support.standin import DEFAULT_TEXT, Reply

LONG = [(words(100), "Fine.")] * 30


def size(record):
    return rules.count_input(record.body["messages"])


def purposes(chat):
    return [call.purpose for call in chat.whole.calls]


def refusing(window):
    said = f"This model's maximum context length is {window} tokens."
    return lambda body: (
        Reply(status=400, message=said)
        if rules.count_input(body["messages"]) + body["max_tokens"] > window
        else Reply("Short.")
    )


@pytest.mark.parametrize("memory", ["summary", "window"])
def test_a_window_named_in_a_refusal_is_used_at_once_and_kept(chats, memory):
    with Plain("m") as server:
        server.responder = refusing(2048)
        chat = open_chat(chats, server, memory=memory)
        chat.fill(LONG)
        assert chat.send("Hi").error is None
        assert [record.status for record in server.requests].count(400) == 1
        chat.close()
        later = chat.on(open_chat(chats, server))
        assert (later.now.config.window, later.now.config.window_assumed) == (2048, False)
        chats.wait(later.service.forget_windows())
        assert later.now.config.window_assumed


def test_a_server_that_is_restarted_with_another_window_is_believed(chats):
    with Vllm("m", window=8_000) as server:
        chat = open_chat(chats, server, memory="window")
        chat.fill([(words(20), "Fine.")] * 30)
        chat.send("Hi")
        server.window = 2_000
        assert chat.send("Hi").error is None and chat.now.config.window == 2_000
        server.window = 16_000
        assert open_chat(chats, server).now.config.window == 16_000


@pytest.mark.parametrize("bill", [dropping_oldest(2048), lambda _, tokens: min(tokens, 2048)])
def test_a_cut_is_told_and_the_answer_comes_from_a_prompt_that_fits(chats, bill):
    with Billing(bill) as server:
        server.script(Reply("Wrong", tool_calls=[("calculate", "{}")]), Reply("x"))
        chat = open_chat(chats, server, tools=True)
        chat.fill([("My locker code is 7391.", "Noted."), *LONG, *LONG])
        end = chat.send("What is my locker code?")
        assert (end.error, end.answer, chat.said[-2:]) == (
            None,
            DEFAULT_TEXT,
            ["What is my locker code?", DEFAULT_TEXT],
        )
        assert all(size(record) <= 2048 for record in server.requests[2:])
        assert "7391" in str(server.requests[-1].body) and "Wrong" not in str(chat.whole.messages)
        assert (notices(chat), end.totals.tokens) == (["servers.cut"], server.billed)
        chat.close()
        assert 1800 < open_chat(chats, server).now.config.window <= 2048


@pytest.mark.parametrize("length", [20, 150, 600])
@pytest.mark.slow
def test_a_chat_that_grows_past_a_silent_window_is_caught_once(chats, length):
    with Billing(dropping_oldest(1024)) as server:
        chat = open_chat(chats, server, memory="window")
        for _ in range(2400 // (length + 16) + 2):
            assert chat.send(words(length)).error is None
    assert notices(chat) == ["servers.cut"]
    assert max(size(r) for r in server.requests if r.body["max_tokens"] > 16) < 1024 + 320 + length
    assert size(server.requests[-1]) <= 1024


def test_a_cut_summary_request_is_made_again(chats):
    with Billing(dropping_oldest(2048)) as server:
        chat = open_chat(chats, server)
        chat.fill([*LONG, *LONG, *LONG])
        assert chat.compact().error is None
    assert purposes(chat)[:2] == ["summary", "check"] and chat.now.checkpoint
    assert all(size(record) <= 2048 for record in server.requests[2:])


def test_a_question_that_the_server_cannot_read_whole_gets_no_answer(chats):
    with Billing(dropping_oldest(1024)) as server:
        chat = open_chat(chats, server)
        assert chat.send(words(3000)).error.key == "service.too_large"
    assert (len(chat.said), notices(chat)[0]) == (1, "servers.cut")


def test_one_odd_bill_shrinks_nothing(chats):
    bills = iter([900])
    with Billing(lambda _, tokens: next(bills, tokens)) as server:
        server.responder = lambda body: Reply("Yes", status=400 if body["max_tokens"] < 16 else 200)
        chat = open_chat(chats, server)
        chat.fill(LONG)
        for _ in range(2):
            chat.send("Hi")
    assert (purposes(chat), notices(chat), chat.now.config.window) == (
        ["reply", "check", "reply"],
        [],
        96_000,
    )


@pytest.mark.parametrize("later", [3_000, 45])
def test_one_oddly_high_bill_makes_no_later_one_look_cut(chats, later):
    bills = iter([100_000])
    with Billing(lambda *_: next(bills, later)) as server:
        chat = open_chat(chats, server)
        for text in ("Plan a trip", "And back"):
            assert chat.send(text).answer == DEFAULT_TEXT
    assert (purposes(chat), notices(chat), chat.now.config.window) == (["reply"] * 2, [], 96_000)


def hiding_cache():
    last = []

    def bill(messages, tokens):
        cached = rules.count_input(last) if last and messages[: len(last)] == last else 0
        last[:] = messages
        return tokens - cached

    return bill


@pytest.mark.parametrize(
    ("bill", "checks"),
    [
        (hiding_cache, 1),
        (lambda: lambda _, tokens: tokens * 4 // 5, 0),  # a denser vocabulary
        (lambda: lambda _, tokens: tokens * 3 // 5, 1),
        (lambda: lambda *_: 10, 0),  # no count at all
    ],
)
def test_bills_that_are_short_for_another_reason_are_no_cut(chats, bill, checks):
    with Billing(bill()) as server:
        chat = open_chat(chats, server)
        for _ in range(8):
            assert chat.send(words(700)).error is None
    assert (notices(chat), chat.now.config.window) == ([], 96_000)
    assert purposes(chat).count("check") == checks


def hiding_shared_start(window=100_000):
    """It drops old messages that do not fit, and bills only what differs from the last prompt."""
    read = [""]

    def bill(messages, _):
        kept = list(messages)
        while rules.count_input(kept) > window:
            del kept[1]
        read.append("".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in kept))
        return max(1, rules.count_input(kept) - rules.count(commonprefix(read[-2:])))  # noqa: RUF071

    return bill


@pytest.mark.parametrize("imported", [True, False])
def test_a_cut_shows_though_the_server_also_hides_its_cache(chats, imported):
    with Billing(hiding_shared_start(2048)) as server:
        chat = open_chat(chats, server, memory="window")
        if imported:
            chat.fill([(words(20), "Fine.")] * 110)
        for number in range(1 if imported else 8):
            assert chat.send(f"{number} {words(400)}").error is None
    assert notices(chat) == ["servers.cut"] and size(server.requests[-1]) <= 2048


def test_a_hidden_cache_is_checked_once_though_recalled_text_or_an_edit_shortens_it(chats):
    with Billing(hiding_shared_start()) as server:
        chat = open_chat(chats, server)
        chat.fill([(f"Locker {number}: {words(150, 'apple')}", "Noted.") for number in range(40)])
        chat.compact()
        for number in range(6):
            assert chat.send(f"What of locker {number}? {words(300, 'apple')}").error is None
        chat.undo()
        chat.undo()
        chat.send("Hi")
        chat.compact()
    assert min(call.recalled_tokens for call in chat.whole.calls[1:7]) > 500
    assert (notices(chat), purposes(chat).count("check")) == ([], 1)


def test_passages_that_the_server_spells_densely_are_checked_once_and_a_cut_still_shows(chats):
    def bill(messages, tokens):
        digits = sum(map(str.isdigit, str(messages)))
        return min(tokens - digits * 2 // 3, 9_000)

    with Billing(bill) as server:
        chat = open_chat(chats, server, memory="window")
        chat.fill(LONG * 2)
        for text in ("Hi", *["123456789 " * 100] * 3):
            chat.send(text)
        assert (notices(chat), purposes(chat).count("check")) == ([], 1)
        chat.send(words(3_500))
    assert notices(chat) == ["servers.cut"]


def test_a_model_makers_own_service_is_never_paid_to_check_a_bill(chats, tmp_path):
    with Billing(lambda _, tokens: tokens // 2) as server:
        chat = open_chat(chats, server, catalogue=catalogue(tmp_path, '[hosts."127.0.0.1"]\nmaker = "m"'))
        chat.fill(LONG)
        chat.send("Hi")
    assert purposes(chat) == ["reply"]


def test_cached_tokens_reported_apart_are_no_cut(chats):
    usage = {"prompt_tokens": 1800, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 1600}}
    with Plain("m") as server:
        server.script(Reply("Yes", usage=usage))
        chat = open_chat(chats, server)
        chat.fill(LONG)
        chat.send("Hi")
    assert (purposes(chat), notices(chat)) == (["reply"], [])


def test_a_doubt_that_the_cap_leaves_unsettled_is_told_and_the_answer_stays(chats):
    with Billing(dropping_oldest(2048)) as server:
        chat = open_chat(chats, server)
        chat.fill(LONG)
        chat.do(Service.set_options, {"token_cap": 5000})
        assert chat.send("Hi").answer == DEFAULT_TEXT
    assert (notices(chat), chat.now.config.window) == (["servers.maybe_cut"], 96_000)
