"""A Space, rehearsed: the platform's install, the staged files, a cross-site frame, and a bucket."""

import shutil
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import metadata_load

from chatbot.errors import SetupError
from chatbot.locales import say
from chatbot.service import Service
from chatbot.settings import load_settings
from chatbot.store import connections
from tests.support.apps import ROOT, App, Refused, new_id
from tests.support.hub import SPACE, Hub, serving
from tests.support.installs import new_environment, uv
from tests.support.needs import lacking
from tests.support.standin import DEFAULT_TEXT

pytestmark = pytest.mark.slow

CARD = metadata_load(ROOT / "README.md")
WARNING = "a restart erases the history and resets the day's count"


def test_the_readme_makes_the_repository_a_space():
    assert (CARD["sdk"], CARD["app_file"], CARD["python_version"]) == ("gradio", "app.py", "3.12")
    assert f"gradio=={CARD['sdk_version']}" in (ROOT / "requirements.txt").read_text().splitlines()
    assert len(CARD["short_description"]) <= 60


def test_a_mounted_data_folder_is_the_bucket_on_a_space_only(monkeypatch, tmp_path):
    monkeypatch.setattr(connections, "SPACE_MOUNT", Path("/"))
    assert connections.bucket_of(load_settings()) is None
    monkeypatch.setenv("SPACE_ID", SPACE)
    assert connections.bucket_of(load_settings()) == Path("/")
    monkeypatch.setattr(connections, "SPACE_MOUNT", tmp_path)  # a folder, but no mount
    assert connections.bucket_of(load_settings()) is None
    with pytest.raises(SetupError, match="CHATBOT_BUCKET"):
        connections.bucket_of(load_settings(bucket=tmp_path / "absent"))


def test_the_single_connection_of_a_bucket_serves_many_turns(chats, server, tmp_path):
    chat = chats(bucket=tmp_path, public=True, visitor_concurrent_turns="none")
    assert not chat.service._database.on_own_disk
    others = [chat.other() for _ in range(12)]
    assert [turn.result(60).error for turn in [each.begin("Hi") for each in others]] == [None] * 12
    others[0].do(Service.attach, "notes.txt", "text")
    others[0].delete()
    assert chat.now.left.tokens == 200_000 - server.billed
    assert not (tmp_path / "chat.db-wal").exists()


def test_history_and_budgets_outlive_a_restart_on_a_bucket(server, browser, tmp_path):
    (bucket := tmp_path / "bucket").mkdir()
    settings = {"SPACE_ID": SPACE, "bucket": bucket, "database_url": None, "visitor_daily_tokens": 60}
    session = new_id()
    with App(tmp_path, server, **settings) as app:
        app.call("chat", "Remember me", session)
        app.kill()
    assert (bucket / "chat.db").exists()
    with App(tmp_path, server, **settings) as app:
        assert [each["content"] for each in app.call("history", session)] == ["Remember me", DEFAULT_TEXT]
        with pytest.raises(Refused, match=f"has {60 - server.billed} left"):
            app.call("chat", "Again", session)
        with browser.new_page() as page:
            page.goto(app.url)
            page.locator("#top").get_by_text("stores your chats").wait_for()
            assert say("page.temporary") not in page.locator("#top").inner_text()
    assert WARNING not in app.log


def test_the_staged_files_answer_in_a_frame_after_the_platforms_install(server, browser, tmp_path):
    base = shutil.which(f"python{CARD['python_version']}")
    if not base or subprocess.run([base, "-V"], capture_output=True).returncode:
        lacking(f"python{CARD['python_version']}")
    chromium = shutil.which("chromium") or lacking("Chromium")
    with Hub() as hub:
        assert hub.deploy(tmp_path).returncode == 0
    space = tmp_path / "space"
    for name, content in hub.files.items():
        (space / name).parent.mkdir(parents=True, exist_ok=True)
        (space / name).write_bytes(content)
    python = new_environment(tmp_path / "environment", base)
    added = [f"gradio[oauth,mcp]=={CARD['sdk_version']}", "spaces"]
    uv("pip", "install", "--python", python, "-r", space / "requirements.txt", *added)

    profile = tmp_path / "profile"  # Debian's Chromium, unlike Chrome, denies frames storage by default
    (profile / "Default").mkdir(parents=True)
    (profile / "Default/Preferences").write_text('{"profile": {"cookie_controls_mode": 0}}')
    reports = []  # ZeroGPU takes an app for started once it reports a GPU function
    with (
        serving(lambda request, _: (200, reports.append(request.path))) as scheduler,
        App(
            space,
            server,
            [python, CARD["app_file"]],
            SPACE_ID=SPACE,
            SPACES_ZERO_GPU="true",
            SPACES_ZERO_DEVICE_API_URL=f"http://127.0.0.1:{scheduler}",
        ) as app,
        serving(lambda *_: (200, f'<iframe src="{app.url}" width="1200" height="700"></iframe>')) as port,
        browser.new_context() as private,  # which denies the frame any storage
        browser.browser_type.launch_persistent_context(profile, executable_path=chromium) as usual,
    ):
        for window in (private, usual):
            page = window.new_page()
            page.goto(f"http://localhost:{port}")  # another site than 127.0.0.1
            frame = page.frame_locator("iframe")
            frame.get_by_text(say("page.temporary")).first.wait_for(state="visible")
            frame.locator("#message textarea").fill("你好")
            frame.locator("#message textarea").press("Enter")
            frame.locator("#chat").get_by_text(DEFAULT_TEXT).wait_for()
        page.reload()
        frame.locator("#chat").get_by_text(DEFAULT_TEXT).wait_for()
    assert reports == ["/startup-report"]
    assert WARNING in app.log
    assert "2,000,000" in app.log
    assert "Traceback" not in app.log
