"""`chatbot deploy` sends the app and its settings, and nothing of the owner's besides."""

import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from chatbot.settings import load_settings
from tests.support.apps import free_port
from tests.support.hub import SPACE, TOKEN, Hub
from tests.support.installs import copy_project, space_files

pytestmark = pytest.mark.slow

KEY = "sk-0123456789-canary"


@pytest.fixture
def hub():
    with Hub() as stand_in:
        yield stand_in


@pytest.fixture
def checkout(tmp_path):
    return copy_project(tmp_path / "checkout")


def deployed(hub, *arguments, **options):
    done = hub.deploy(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refused(hub, *arguments, **options):
    done = hub.deploy(*arguments, **options)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert KEY not in done.stderr
    return done.stderr


def test_no_byte_of_an_env_file_or_a_database_leaves(hub, checkout, tmp_path):
    (checkout / ".env").write_text(
        f"# canary\nDASHSCOPE_API_KEY={KEY}\nCHATBOT_OWNER_PASSWORD=canary\nOTHER=canary\n"
        "CHATBOT_DATABASE_URL=postgresql://canary:canary@localhost/canary\n"
    )
    with closing(sqlite3.connect(checkout / "chat.db")) as database:
        database.execute("CREATE TABLE canary (canary)")
    (checkout / ".gitignore").unlink()
    package = checkout / "chatbot"
    for stray in (".env", ".env.py", "secrets.toml", "ui/static/.env", "ui/static/env.txt"):
        shutil.copy(checkout / ".env", package / stray)
    for stray in ("chat.db", "ui/templates/chat.db-wal", "ui/static/renamed.js"):
        shutil.copy(checkout / "chat.db", package / stray)
    (package / "linked.py").symlink_to(checkout / ".env")
    (package / "locales/linked.toml").symlink_to(checkout / "chat.db")
    (tmp_path / "private.py").write_text("canary")
    (package / "outside").symlink_to(tmp_path)
    (checkout / "notes.py").write_text("canary")

    said = deployed(hub, checkout, command=[sys.executable, "app.py"])
    assert b"canary" not in hub.received
    assert b"SQLite format" not in hub.received
    assert set(hub.files) == space_files() | {".gitattributes"}
    assert hub.files["app.py"] == (checkout / "app.py").read_bytes()
    assert (hub.space["sdk"], hub.secrets, hub.variables) == ("gradio", {}, {})
    assert "chatbot/linked.py" in said.partition("Left out")[2]
    assert "CHATBOT_OWNER_PASSWORD" in said.partition("Not sent")[2]
    assert f"{hub.url}/spaces/{SPACE}" in said


def test_a_key_written_into_the_source_stops_everything(hub, checkout):
    (checkout / ".env").write_text(f"ANOTHER_APPS_KEY={KEY}\n")
    shutil.copy(checkout / ".env", checkout / "chatbot/mine.py")
    assert "mine.py holds one of your keys" in refused(hub, checkout, command=[sys.executable, "app.py"])
    assert hub.received == b""


def test_a_dry_run_lists_everything_and_sends_nothing(hub, tmp_path):
    said = deployed(hub, tmp_path, "--dry-run", "--secrets", DASHSCOPE_API_KEY=KEY, HF_TOKEN="")
    assert space_files() | {"DASHSCOPE_API_KEY"} <= set(said.split())
    assert KEY not in said
    assert hub.received == b""


def test_settings_go_as_variables_and_the_key_only_as_a_secret(hub, tmp_path, monkeypatch):
    (tmp_path / "prices.toml").write_text("# Mine\n")
    (tmp_path / ".env").write_text(
        f"DASHSCOPE_API_KEY={KEY}\nCHATBOT_API_KEY=unused-key-of-another-provider\nCHATBOT_PASSWORD=sesame\n"
        "CHATBOT_MODELS=qwen-max,qwen-turbo\nCHATBOT_REGION=singapore\nCHATBOT_DAILY_TOKENS=5000\n"
        "CHATBOT_TOOLS=true\nCHATBOT_CATALOGUE=prices.toml\nCHATBOT_PUBLIC=false\nCHATBOT_PROXY_HOPS=3\n"
    )
    deployed(hub, tmp_path, "--secrets", "--private", "--hardware", "zero-a10g")
    assert hub.secrets == {"DASHSCOPE_API_KEY": KEY, "CHATBOT_PASSWORD": "sesame"}
    assert hub.received.count(KEY.encode()) == 1
    assert (hub.space["visibility"], hub.space["hardware"]) == ("private", "zero-a10g")
    assert hub.files[hub.values["CHATBOT_CATALOGUE"]] == b"# Mine\n"

    (tmp_path / ".env").unlink()
    for name, value in (hub.values | hub.secrets).items():
        monkeypatch.setenv(name, value)
    there = load_settings()
    assert (there.provider, there.region, there.models) == (
        "dashscope",
        "singapore",
        ("qwen-max", "qwen-turbo"),
    )
    assert (there.daily_tokens, there.tools, there.public, there.proxy_hops) == (5000, True, None, None)


@pytest.mark.parametrize("url", ["https://me:canary@llm.example/v1", "https://llm.example/v1?key=canary"])
def test_an_address_with_credentials_is_a_secret(hub, tmp_path, url):
    said = deployed(hub, tmp_path, CHATBOT_BASE_URL=url, CHATBOT_MODEL="mine")
    assert b"canary" not in said.encode() + hub.received
    deployed(hub, tmp_path, "--secrets", CHATBOT_BASE_URL=url, CHATBOT_MODEL="mine")
    assert hub.secrets == {"CHATBOT_BASE_URL": url}
    assert hub.values == {"CHATBOT_MODEL": "mine", "CHATBOT_PROVIDER": "openai"}


def test_an_update_drops_stale_files_and_settings_but_keeps_those_set_by_hand(hub, tmp_path):
    deployed(hub, tmp_path, CHATBOT_BASE_URL="https://llm.example/v1", CHATBOT_MODEL="mine")
    hub.files |= {"chatbot/old.py": b"", "app.py": b"old"}
    hub.variables["CHATBOT_DAILY_TOKENS"] = {"value": "9"}
    for typed in ("", "n\n"):
        asked = hub.deploy(tmp_path, "--private", typed=typed)
        assert asked.returncode == 1 and "--yes" in asked.stderr
        assert asked.stdout.partition("To be deleted from the Space:")[2].split()[0] == "chatbot/old.py"
        assert hub.files["app.py"] == b"old" and "CHATBOT_MODEL" in hub.values
        assert hub.space.get("visibility") != "private"
    deployed(hub, tmp_path, "--private", "--hardware", "cpu-upgrade", typed="y\n")
    assert set(hub.files) == space_files() | {".gitattributes"}
    assert hub.files["app.py"] != b"old"
    assert hub.values == {"CHATBOT_DAILY_TOKENS": "9"}
    assert (hub.space["visibility"], hub.space["hardware"]) == ("private", "cpu-upgrade")


def test_each_mistake_gets_one_line_that_says_what_to_do(hub, tmp_path):
    assert "USER/SPACE" in refused(hub, tmp_path, space="chat")
    assert "cpu-basic" in refused(hub, tmp_path, "--hardware", "huge")
    assert "hf auth login" in refused(hub, tmp_path, HF_TOKEN="")
    assert "hub name" in refused(hub, tmp_path, CHATBOT_MODEL=str(tmp_path))
    assert "CHATBOT_SYSTEM_PROMPT" in refused(hub, tmp_path, DASHSCOPE_API_KEY=KEY, CHATBOT_SYSTEM_PROMPT=KEY)
    assert hub.received == b""
    assert "hf auth login" in refused(hub, tmp_path, HF_TOKEN=f"{TOKEN}Expired")
    assert "Cannot reach the Hub" in refused(hub, tmp_path, HF_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    hub.refusal = 402, f"Payment\nrequired {KEY}"
    assert "--hardware zero-a10g" in refused(hub, tmp_path, "--secrets", DASHSCOPE_API_KEY=KEY)


def test_an_app_with_a_password_is_never_published_open(hub, tmp_path):
    assert "--secrets" in refused(hub, tmp_path, CHATBOT_PASSWORD="sesame")
    assert "CHATBOT_OWNER_PASSWORD" in refused(hub, tmp_path, "--secrets", CHATBOT_INVITE_ONLY="true")
    assert hub.received == b""


def test_what_visitors_may_not_see_goes_only_as_a_secret(hub, tmp_path):
    (tmp_path / "mine.toml").write_text(
        '[servers.lab]\nbase_url = "https://llm.example/v1"\nkey_env = "LAB"\n'
    )
    (tmp_path / "mcp.json").write_text("{}")
    private = {
        "CHATBOT_USERNAME": "canary-name",
        "CHATBOT_PASSWORD": "sesame",
        "CHATBOT_OWNER_PASSWORD": "open sesame",
        "CHATBOT_SYSTEM_PROMPT": "canary-prompt",
        "LAB": KEY,
    }
    others = {
        "CHATBOT_HIDE_SYSTEM_PROMPT": "true",
        "CHATBOT_CATALOGUE": "mine.toml",
        "CHATBOT_MCP": "mcp.json",
    }
    said = deployed(hub, tmp_path, "--secrets", **private, **others)
    assert hub.secrets == private and "canary" not in said
    assert set(hub.values) == {"CHATBOT_HIDE_SYSTEM_PROMPT", "CHATBOT_CATALOGUE"}


def test_a_private_bucket_is_mounted_where_the_account_allows(hub, tmp_path):
    bucket = f"{SPACE}-data"
    hub.allows_buckets = False
    assert "Storage needs a plan" in deployed(hub, tmp_path)
    hub.allows_buckets, hub.buckets = True, {bucket: False}
    assert "is public" in deployed(hub, tmp_path)
    assert not hub.volumes and "app.py" in hub.files

    weights = {"type": "model", "source": "someone/weights", "mountPath": "/weights"}
    hub.buckets, hub.volumes = {}, [weights]
    hub.files["stale.py"] = b""
    deployed(hub, tmp_path, "--yes")
    assert hub.buckets == {bucket: True} and "stale.py" not in hub.files
    assert hub.volumes == [weights, {"type": "bucket", "source": bucket, "mountPath": "/data"}]
    assert "Kept" in deployed(hub, tmp_path) and len(hub.volumes) == 2
