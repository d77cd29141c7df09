"""Settings, and the rules that hold across the source."""

import re
import string
from decimal import Decimal
from importlib.resources import files

import pytest

from chatbot.errors import SetupError
from chatbot.locales import entries
from chatbot.records import Amount
from chatbot.service import Service
from chatbot.settings import Settings, load_settings
from tests.support.apps import ROOT


@pytest.mark.parametrize(
    ("environment", "provider"),
    [
        ({}, "local"),
        ({"DASHSCOPE_API_KEY": "k"}, "dashscope"),
        ({"DASHSCOPE_API_KEY": "k", "CHATBOT_BASE_URL": "https://ws.aliyuncs.com/v1"}, "dashscope"),
        (
            {
                "DASHSCOPE_API_KEY": "k",
                "CHATBOT_BASE_URL": "https://notaliyuncs.com/v1",
                "CHATBOT_MODEL": "m",
            },
            "openai",
        ),
        ({"DASHSCOPE_API_KEY": "k", "CHATBOT_BASE_URL": "http://1.r.pai-eas.aliyuncs.com/v1"}, "openai"),
        ({"DASHSCOPE_API_KEY": "k", "CHATBOT_PROVIDER": "tongyi"}, "tongyi"),
        ({"DASHSCOPE_API_KEY": "", "CHATBOT_MAX_REPLY_TOKENS": ""}, "local"),
    ],
)
def test_the_provider_follows_from_the_settings(monkeypatch, environment, provider):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert load_settings().provider == provider


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("CHATBOT_MAX_REPLY_TOKENS", value) for value in ("0", "inf", "-1", "96000")),
        ("CHATBOT_TRIGGER_RATIO", "nan"),
        ("CHATBOT_PROVIDER", "other"),
        ("CHATBOT_REGION", "mars"),
        ("CHATBOT_BASE_URL", "localhost:8000"),
        ("CHATBOT_BASE_URL", "http://[broken"),
        ("CHATBOT_DAILY_TOKENS", "lots"),
        ("CHATBOT_DATABASE_URL", "postgres//user:hunter2"),
        ("DASHSCOPE_API_KEY", "sk-hunter2\u200b"),
    ],
)
def test_a_wrong_value_is_one_line_that_names_the_setting(monkeypatch, name, value):
    monkeypatch.setenv("DASHSCOPE_API_KEY", "k")
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError) as fault:
        Service(load_settings())
    assert str(fault.value).startswith(f"{name}: ")
    assert "\n" not in str(fault.value) and "hunter2" not in str(fault.value)


def test_a_dot_env_as_notepad_saves_it_is_read(tmp_path):
    (tmp_path / ".env").write_bytes(
        'DASHSCOPE_API_KEY = sk-1 \r\n\r\nCHATBOT_SYSTEM_PROMPT="你好"\r\n'.encode("utf-8-sig")
    )
    settings = load_settings()
    assert (settings.dashscope_api_key.get_secret_value(), settings.system_prompt) == ("sk-1", "你好")
    (tmp_path / ".env").write_bytes("DASHSCOPE_API_KEY=sk-1".encode("utf-16"))
    with pytest.raises(SetupError, match="UTF-8"):
        load_settings()


@pytest.mark.parametrize(
    ("line", "field", "meant"),
    [
        ("CHATBOT_REGION=Singapore", "region", "singapore"),
        ("CHATBOT_DAILY_TOKENS=None", "daily_tokens", "none"),
        *[
            (f"CHATBOT_DAILY_TOKENS={typed}", "daily_tokens", 2_000_000)
            for typed in ("2,000,000", "2000k", "2M", "200万", "２００００００", "2 000 000", "2_000_000")
        ],
        ("CHATBOT_DAILY_TOKENS=5000 # a day", "daily_tokens", 5000),
        ("CHATBOT_TRIGGER_RATIO=0,5", "trigger_ratio", 0.5),
        ("CHATBOT_MODELS=a，b、 c,", "models", ("a", "b", "c")),
        ('CHATBOT_SYSTEM_PROMPT="You are our #1 helper" # polite', "system_prompt", "You are our #1 helper"),
        ("CHATBOT_SYSTEM_PROMPT=Teach C# and None", "system_prompt", "Teach C# and None"),
        ("export chatbot_tools = TRUE", "tools", True),
        *[
            (f"CHATBOT_DAILY_COST={typed}", "daily_cost", Amount(Decimal(1500), "CNY"))
            for typed in ("1,500 CNY", "cny 1.5k", "￥1500", "1500元")
        ],
        ("CHATBOT_DAILY_COST=0.30美元", "daily_cost", Amount(Decimal("0.3"), "USD")),
    ],
)
def test_values_are_read_as_they_are_meant(tmp_path, line, field, meant):
    (tmp_path / ".env").write_text(f"DASHSCOPE_API_KEY=k\n{line}\n", encoding="utf-8")
    assert getattr(load_settings(), field) == meant


@pytest.mark.parametrize(
    "line",
    [
        "CHATBOT_DAILY_TOKEN=5000",
        "CHATBOT_DAILY_TOKENS＝5000",
        "CHATBOT_DAILY_TOKENS: 5000",
        "CHATBOT_DAILY_TOKENS=200.000",
        "CHATBOT_DAILY_TOKENS=2,00,0",
        "CHATBOT_DAILY_COST=5",
        "CHATBOT_SYSTEM_PROMPT=You are our #1 helper",
        'CHATBOT_PASSWORD="hunter2',
        "DASHSCOPE_API_KEY＝sk-hunter2",
        "CHATBOT_LOCKED=modle",
    ],
)
def test_a_line_that_would_be_misread_is_named(tmp_path, line):
    (tmp_path / ".env").write_text(f"# CHATBOT_ settings\nOTHER APP\n\n{line}\n", encoding="utf-8")
    with pytest.raises(SetupError, match=r"^(CHATBOT|DASHSCOPE)_[A-Z_]+: .*\(\.env, line 4\)$") as fault:
        load_settings()
    assert "hunter2" not in str(fault.value)


def test_an_unknown_name_in_the_environment_is_reported(monkeypatch, caplog):
    monkeypatch.setenv("CHATBOT_SERVICE_HOST", "set by a cluster")
    load_settings()
    assert "CHATBOT_SERVICE_HOST: no such setting" in caplog.text
    monkeypatch.setenv("CHATBOT_PASSWD", "x")
    with pytest.raises(SetupError, match="did you mean CHATBOT_PASSWORD"):
        load_settings()


def test_the_environment_wins_over_the_file(monkeypatch, tmp_path):
    (tmp_path / ".env").write_text("DASHSCOPE_API_KEY=file\nCHATBOT_MODEL=file\nCHATBOT_USERNAME=file")
    monkeypatch.setenv("DASHSCOPE_API_KEY", "outer")
    monkeypatch.setenv("CHATBOT_MODEL", "outer")
    monkeypatch.setenv("CHATBOT_USERNAME", "")
    settings = load_settings()
    assert (settings.dashscope_api_key.get_secret_value(), settings.model) == ("outer", "outer")
    assert settings.username == "file"


def test_every_setting_is_documented_and_the_example_holds_no_other():
    names = {
        "DASHSCOPE_API_KEY" if name.startswith("dashscope") else f"CHATBOT_{name.upper()}"
        for name in Settings.model_fields
    }

    def named(path):
        return set(
            re.findall(r"\b(?:CHATBOT|DASHSCOPE)_[A-Z_]+\b", (ROOT / path).read_text(encoding="utf-8"))
        )

    assert named("docs/settings.md") == names
    assert named(".env.example") <= names


def test_every_sentence_is_in_both_languages_with_the_same_fields():
    areas = [
        path.name.removesuffix(".toml")
        for path in files("chatbot.locales").iterdir()
        if path.name.endswith(".toml")
    ]
    for area in areas:
        for name, entry in entries(area).items():
            english, chinese = (
                {field for _, field, *_ in string.Formatter().parse(entry[k]) if field} for k in ("en", "zh")
            )
            assert english == chinese, f"{area}.{name}"
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "chatbot").rglob("*.py"))
    used = re.findall(r'(?:Error|say)\(\s*"(\w+)\.(\w+)"', source)
    assert used and [key for key in used if key[1] not in entries(key[0])] == []
