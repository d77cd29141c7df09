"""Settings, and the rules that hold across the source."""

import re
import string
from importlib.resources import files

import pytest

from chatbot.errors import SetupError
from chatbot.locales import entries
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
