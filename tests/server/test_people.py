"""Invites, sign-ins and the owner's controls, through a real app with a password."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from gradio_client import Client

from chatbot.server.access_policy import WRONG_AN_ADDRESS
from tests.support.apps import ROOT, App, Refused, new_id, until
from tests.support.people import Owner, client, command, invite, showing
from tests.support.standin import Reply, StandIn

pytestmark = pytest.mark.slow

LOGIN = {"username": "guest", "password": "sesame"}


@pytest.fixture(scope="module")
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def app(server, tmp_path_factory):
    settings = {"public": True, "proxy_hops": 1, "password": "sesame", "owner_password": "only mine"}
    with App(tmp_path_factory.mktemp("app"), server, **settings) as running:
        yield running
    assert "Traceback" not in running.log, running.log


@pytest.fixture(scope="module")
def owner(app):
    return Owner(app, "only mine")


def signed_in(app, **headers):
    with client(app, headers) as http:
        return {"X-Pass": http.post("/login", data=LOGIN).json()["pass"], **headers}


def status(app, headers):
    with client(app, headers) as http:
        return http.get("/config").status_code


def carried(app, headers):
    with client(app, headers | {"X-Session": new_id(), "X-Visitor": new_id()}) as http:
        card = http.post("/page/carry", json={"address": app.url}).json()["card"]
    return re.search(r"#(carry\.[\w-]+)", card)[1]


def arrive(app, secret):
    with client(app) as http:
        return http.post("/door/arrive", json={"link": secret})


def test_the_command_prints_links_that_need_no_password_and_are_stored_only_hashed(app):
    links = invite(app, "Ada", "李 雷")
    assert list(links) == ["Ada", "李 雷"]
    assert all(link.startswith(f"http://127.0.0.1:{app.port}/#") for link in links.values())
    assert status(app, {}) == 401
    assert app.call("chat", "Hello", new_id(), headers=showing(links["Ada"]))["answer"]
    kept = app.log.encode() + b"".join(file.read_bytes() for file in app.folder.glob("chat.db*"))
    assert not any(link.rpartition(".")[2].encode() in kept for link in links.values())

    refused = command(app, "invite", "Newcomer", "ADA")
    assert refused.returncode == 1 and "already invited" in refused.stderr
    again = invite(app, "--reissue", "ada", "--url", "https://chat.example/lab/")["Ada"]
    assert again.startswith("https://chat.example/lab/#")
    until(lambda: status(app, showing(links["Ada"])) == 401)
    assert status(app, showing(again)) == 200
    assert "Newcomer" not in command(app, "invite").stdout


@pytest.mark.parametrize(
    ("names", "daily", "said"),
    [
        ("", "", "at least one"),
        ("a\x1bb", "", "printable"),
        ("Twin\ntwin", "", "already"),
        ("Bo", "-5", "whole"),
    ],
)
def test_a_bad_invite_invites_nobody(owner, names, daily, said):
    before = owner.view().count("data-person")
    assert said in owner.act("invite", names, daily).json()["detail"]
    assert owner.view().count("data-person") == before


def test_a_person_has_their_own_budget_which_the_owner_tops_up_and_pauses(app, server, owner):
    headers = showing(owner.link_for("Grace", "1k"))
    server.script(Reply("ok", usage={"prompt_tokens": 990, "completion_tokens": 5}))
    app.call("chat", "A private matter", new_id(), headers=headers)
    with pytest.raises(Refused, match="your daily budget"):
        app.call("chat", "Hello", new_id(), headers=headers)
    until(lambda: "your daily budget" in owner.view() and "your daily budget" in app.log)
    assert "995 of 1,000 tokens today" in owner.view() and "private matter" not in owner.view() + app.log

    grace = owner.id_of("Grace")
    owner.act("top_up", grace, "2,000").raise_for_status()
    assert app.call("chat", "Hello", new_id(), headers=headers)["answer"]
    for subject in (grace, "app"):
        owner.act("pause", subject).raise_for_status()
        with pytest.raises(Refused, match="paused"):
            app.call("chat", "Hello", new_id(), headers=headers)
        owner.act("resume", subject).raise_for_status()
    assert app.call("chat", "Hello", new_id(), headers=headers)["answer"]


def test_revoking_ends_every_device_and_a_new_link_brings_the_person_back(app, owner):
    headers, session = showing(owner.link_for("Alan")), new_id()
    app.call("chat", "Hello", session, headers=headers)
    secret, unused = carried(app, headers), carried(app, headers)
    device = {"X-Pass": arrive(app, secret).json()["pass"]}
    assert status(app, device) == 200 and status(app, {"X-Pass": unused}) == 401
    assert "already used" in arrive(app, secret).json()["detail"]

    owner.act("revoke", "Alan").raise_for_status()
    assert (status(app, headers), status(app, device), arrive(app, unused).status_code) == (401, 401, 400)
    assert app.call("chat", "Hello", session, headers=showing(owner.link_for("Alan", action="reissue")))
    assert status(app, device) == 401


def test_an_invited_persons_chat_opens_to_nobody_else_who_knows_its_id(app, owner):
    hers, session = showing(owner.link_for("Hedy")), new_id()
    app.call("chat", "A private matter", session, headers=hers)
    asked = [[name] for name in ("history", "snapshot", "stop", "compact", "export", "delete")]
    asked += [["chat", "Hi"], ["preview", "Hi"], ["configure", {}], ["import_history", []]]
    for other in (signed_in(app), showing(owner.link_for("Joan"))):
        for call in asked:
            with pytest.raises(Refused, match="someone else's"):
                app.call(*call, session, headers=other)
        with client(app, other | {"X-Session": session, "X-Visitor": new_id()}) as http:
            for route in ("request", "message", "export"):
                answer = http.post(f"/page/{route}", json={"text": "", "id": 1, "form": "json"})
                assert "someone else's" in answer.text
    assert app.call("history", session, headers=hers)[0]["content"] == "A private matter"


def test_a_link_to_another_device_is_no_way_round_the_password(app):
    device = arrive(app, carried(app, signed_in(app))).json()["pass"]
    assert status(app, {"X-Pass": device}) == 401
    assert status(app, {"X-Pass": f"{device} {signed_in(app)['X-Pass']}"}) == 200


def test_the_owner_closes_the_app_to_all_but_the_invited(app, owner):
    guest, invited = signed_in(app), showing(owner.link_for("Edsger"))
    owner.act("close").raise_for_status()
    try:
        assert (status(app, guest), status(app, invited)) == (401, 200)
    finally:
        owner.act("open").raise_for_status()
    assert status(app, guest) == 200


def test_no_visitor_reaches_the_owners_page(app, owner):
    guest = signed_in(app)
    relabelled = {"X-Pass": guest["X-Pass"].replace("guest.", "owner.")}
    for headers in ({}, guest, relabelled, showing(owner.link_for("Barbara")), {"X-Pass": "terminal."}):
        with client(app, headers) as http:
            assert "Barbara" not in http.get("/owner").text
            assert http.post("/owner/view", json={"monthly": True}).status_code == 401
            assert http.post("/owner/act", json={"action": "close"}).status_code == 401
    with client(app) as http:
        assert http.post("/owner/login", json={"password": "sesame"}).status_code == 400
    with client(app, showing(command(app, "owner").stdout.strip())) as http:
        assert "Barbara" in http.post("/owner/view", json={"monthly": True}).text


def test_a_class_on_one_address_works_behind_the_password(app, server):
    """Together they pass every limit of one address: turns at once, requests a minute and tokens a day."""
    students = [signed_in(app, **{"X-Forwarded-For": "198.51.100.30"}) for _ in range(30)]
    usage, everyone = {"prompt_tokens": 7_000, "completion_tokens": 2}, len(server.requests) + 30
    server.script(*[Reply("ok ok", usage=usage, ready=lambda _: len(server.requests) >= everyone)] * 180)

    def lesson(headers):
        session = new_id()
        return [app.call("chat", "Hello", session, headers=headers)["answer"] for _ in range(6)]

    with ThreadPoolExecutor(30) as threads:
        assert list(threads.map(lesson, students)) == [["ok ok"] * 6] * 30


def test_wrong_passwords_are_slowed_and_logged_for_that_address_alone(app):
    def guess(number):
        return http.post("/login", data=LOGIN | {"password": f"guess-{number}"})

    with client(app, {"X-Forwarded-For": "198.51.100.66"}) as http, ThreadPoolExecutor(10) as threads:
        answers = list(threads.map(guess, range(100)))
    tried = sum(each.status_code == 400 for each in answers)
    slowed = [each for each in answers if each.status_code == 429]
    assert WRONG_AN_ADDRESS <= tried < 50 and len(slowed) == 100 - tried and slowed[0].headers["Retry-After"]
    assert app.log.count("Wrong guest password from 198.51.100.66") == tried and "guess-" not in app.log
    assert status(app, signed_in(app)) == 200


def test_signing_out_ends_that_sign_in_alone(app):
    leaving, staying = signed_in(app), signed_in(app)
    with client(app, leaving) as http:
        http.post("/logout").raise_for_status()
    assert (status(app, leaving), status(app, staying)) == (401, 200)


def test_gradios_client_signs_in_or_shows_an_invite(app, owner):
    for way in ({"auth": ("guest", "sesame")}, {"headers": showing(owner.link_for("Donald"))}):
        api = Client(app.url, verbose=False, **way)
        assert api.predict("Hello", new_id(), api_name="/chat")["answer"]
        api.close()


def test_a_sign_in_holds_in_another_process_but_not_under_a_new_password(app, server):
    guest = signed_in(app)
    for password, expected in (("sesame", 200), ("another", 401)):
        with App(app.folder, server, password=password) as replica:
            assert status(replica, guest) == expected


def test_a_request_without_a_pass_calls_no_model(app, server):
    asked = len(server.requests)
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        app.call("chat", "Hello", new_id())
    assert len(server.requests) == asked


def test_a_scripts_own_accounts_guard_the_app(server, tmp_path):
    script = (
        "from chatbot.cli.main import create_app; demo = create_app(); "
        "demo.launch(auth=[('ada', 'one'), ('bo', 'two')], prevent_thread_lock=True); "
        "print('Open', demo.local_url, flush=True); demo.block_thread()"
    )
    with App(tmp_path, server, [sys.executable, "-c", script], PYTHONPATH=ROOT) as app, client(app) as http:
        assert 'name="username"' in http.post("/door/who", json={"arriving": False}).json()["card"]
        for password, expected in (("one", 401), ("two", 200)):
            http.post("/login", data={"username": "bo", "password": password})
            assert http.get("/config").status_code == expected


def test_a_small_bare_number_is_not_taken_for_tokens(owner):
    owner.link_for("Frances", "2 CNY")
    frances = owner.id_of("Frances")
    for action, whom in (("top_up", frances), ("set_daily", frances), ("invite", "Jean")):
        assert "2 alone would be tokens" in owner.act(action, whom, "2").json()["detail"]
    owner.act("set_daily", frances, "0").raise_for_status()
