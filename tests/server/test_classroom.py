"""Thirty invited visitors on one address, two models, two replicas on PostgreSQL, Stops and a kill -9."""

import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from decimal import Decimal

import httpx
import pytest

from tests.support.apps import App, Refused, new_id, until
from tests.support.databases import rows
from tests.support.people import Owner, command, invite, showing
from tests.support.standin import Reply, StandIn

pytestmark = pytest.mark.slow

PEOPLE, ROUNDS, KILL_ROUND = 30, 20, 7
MODELS = ("qwen-plus", "qwen-max")
REPLY_LIMIT = 100
AMPLE, SCANT = 30_000, 3_000  # tokens a day; every tenth person has the second, and runs out
APP_COST = Decimal(5)


def answer(body):
    """A reply that is to be stopped or killed never ends by itself."""
    hangs = "hang" in body["messages"][-1]["content"]
    return Reply("A short answer of a few words.", stall_after=2 if hangs else None)


class Lesson:
    def __init__(self, apps, links):
        self.apps, self.links = apps, links
        self.hanging = threading.Barrier(PEOPLE, action=apps[1].kill, timeout=600)
        self.together = threading.Barrier(PEOPLE, timeout=600)
        self.refusals = []

    def attend(self, number):
        name = f"student-{number}"
        headers, session = showing(self.links[name]) | {"X-Forwarded-For": "198.51.100.30"}, new_id()
        try:
            self.apps[0].call("configure", {"model": MODELS[number // 2 % 2]}, session, headers=headers)
            for turn in range(ROUNDS):
                self.together.wait()
                try:
                    self._ask(number, turn, session, headers)
                except Refused as refusal:
                    self.refusals.append((name, str(refusal)))
        except BaseException:
            self.together.abort()
            self.hanging.abort()
            raise

    def _ask(self, number, turn, session, headers):
        here, other = (self.apps[(number + turn + n) % 2 if turn <= KILL_ROUND else 0] for n in (0, 1))
        stops = turn != KILL_ROUND and (number + turn) % 9 == 0
        if not (stops or turn == KILL_ROUND):
            assert here.call("chat", f"Question {turn}", session, headers=headers)["answer"]
            return
        frames = here.stream("chat", f"Question {turn}, hang", session, headers=headers)
        next(frame for frame in frames if frame["answer"])
        if turn == KILL_ROUND:
            self.hanging.wait()
            other = self.apps[0]
        other.call("stop", session, headers=headers)
        with suppress(httpx.TransportError):
            list(frames)
        until(lambda: not other.call("snapshot", session, headers=headers)["running"], 120)


def test_a_class_shares_two_replicas_and_every_figure_agrees(database_servers, tmp_path):
    url = database_servers("postgresql").new_database()
    settings = {
        "database_url": url,
        "public": True,
        "proxy_hops": 1,
        "invite_only": True,
        "owner_password": "only mine",
        "model": MODELS[0],
        "models": MODELS[1],
        "max_reply_tokens": REPLY_LIMIT,
        "stall_seconds": 600,
        "daily_cost": f"{APP_COST} CNY",
    }
    with StandIn() as server, ExitStack() as stack:
        server.responder, apps = answer, []
        for name in "ab":  # each with a temporary folder of its own, as on two machines
            (tmp_path / name).mkdir()
            apps.append(stack.enter_context(App(tmp_path, server, TMPDIR=tmp_path / name, **settings)))
        budgets = {f"student-{n}": SCANT if n % 10 == 0 else AMPLE for n in range(PEOPLE)}
        links = {}
        for budget in (AMPLE, SCANT):
            links |= invite(apps[0], "--daily", str(budget), *(n for n in budgets if budgets[n] == budget))
        lesson = Lesson(apps, links)
        with ThreadPoolExecutor(PEOPLE) as threads:
            attended = [threads.submit(lesson.attend, number) for number in range(PEOPLE)]
        faults = [each.exception() for each in attended]
        assert not [each for each in faults if each and not isinstance(each, threading.BrokenBarrierError)]
        assert not any(faults)
        page = Owner(apps[0], "only mine").view()
        printed = json.loads(command(apps[0], "usage", "--by", "visitor", "--format", "json").stdout)
        assert "Traceback" not in apps[0].log + apps[1].log

    # Nobody passed a budget, even by what the server saw of the calls that were cut off.
    used = {each["key"]: each["input_tokens"] + each["output_tokens"] for each in printed}
    assert used.keys() == budgets.keys() and all(used[name] <= budgets[name] for name in budgets)
    assert sum(Decimal(each["cost"]) for each in printed) <= APP_COST

    # Only those who had run out were refused, and each refusal was true.
    assert {name for name, _ in lesson.refusals} == {name for name in budgets if budgets[name] == SCANT}
    for name, sentence in lesson.refusals:
        needed, left = (int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*", sentence)[:2])
        assert "your daily budget" in sentence and needed > left >= SCANT - used[name] - ROUNDS * REPLY_LIMIT
    assert "your daily budget" in page

    shown = {}
    for person in page.split("data-person=")[1:]:
        name = re.search("<bdi>(.*?)</bdi>", person)[1]
        [(tokens, cost)] = re.findall(r'data-tokens="(\d+)" data-cost="([^"]+)"', person)
        shown[name] = int(tokens), Decimal(cost)
    assert shown == {each["key"]: (used[each["key"]], Decimal(each["cost"])) for each in printed}

    calls = rows(url, "SELECT status, model, input_tokens, output_tokens FROM calls")
    statuses = Counter(call[0] for call in calls)
    assert len(calls) == len(server.requests) == PEOPLE * ROUNDS - len(lesson.refusals)
    assert statuses.keys() == {"done", "stopped", "cut"} and statuses["cut"] == PEOPLE // 2
    billed = [
        (each.body["model"], each.input_tokens, each.output_tokens)
        for each in server.requests
        if each.completed
    ]
    assert Counter(tuple(call[1:]) for call in calls if call[0] == "done") == Counter(billed)
    assert {model for model, *_ in billed} == set(MODELS)
