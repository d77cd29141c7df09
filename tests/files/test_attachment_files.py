"""Text files, as people really save them."""

import random

import pytest

from chatbot.files import attachments
from chatbot.files.attachments import clean_name, read_again, read_attachment
from chatbot.records import Attachment
from tests.support.apps import ROOT
from tests.support.documents import picture, refusal

ENGLISH = "There was nothing in the world that would have made them think otherwise about it. " * 30


def held(data):
    read = read_attachment("a.txt", data)
    return Attachment("a.txt", read.text, 0, notes=read.notes, source=read.source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(
    "text",
    [
        "你好，世界！\n",
        "测试\n",
        "你好",
        "联通",
        "我叫瑶瑶",
        "姓名,年龄\n张三,25\n",
        "# 标题\n\n内容",
        "a",
        "x = 1  # 注释\nprint(x)\n",
        "def total(items):\n    # 计算总费用\n    return sum(items)  # 返回结果\n",
    ],
    ids=lambda text: ascii(text[:8]),
)
def test_text_reads_the_same_however_it_was_saved(text, encoding):
    assert read_attachment("NOTES.TXT", text.replace("\n", "\r\n").encode(encoding)).text == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Größe;Müller\n", "cp1252"),
        ("Item,Price\nTea,£2.50\n", "cp1252"),
        ("姓名,年齡\n陳大文,25\n", "big5"),
        ("名前,年齢\n山田太郎,25\n", "shift_jis"),
        ("이름,나이\n홍길동,25\n", "euc_kr"),
        ("Привет, мир, как дела\n", "cp1251"),
        ("Notes: 会议定在周五\n", "utf-16-le"),
        ("Notes: 会议定在周五\n", "utf-16-be"),
    ],
)
def test_other_encodings(text, encoding):
    assert held(text.encode(encoding)).text == text


@pytest.mark.parametrize(
    ("data", "encoding", "text"),
    [
        ("Zażółć gęślą jaźń".encode("cp1250"), "cp1250", "Zażółć gęślą jaźń"),
        (("x" * 2000 + "结尾").encode("gbk"), "gb18030", "x" * 2000 + "结尾"),
        (("a = b * c\n" * 40_000 + "# 计算").encode("gbk"), "gb18030", "a = b * c\n" * 40_000 + "# 计算"),
        ((ENGLISH + "计算总费用").encode("gbk"), "gb18030", ENGLISH + "计算总费用"),
        ("中文句子，".encode() * 20 + b"\xff end", "utf-8", "中文句子，" * 20 + "\ufffd end"),
    ],
    ids=["polish", "two characters", "long code", "long prose", "one bad byte"],
)
def test_a_doubtful_reading_says_so_and_can_be_changed(data, encoding, text):
    file = held(data)
    assert file.text == text or file.notes["doubtful"]
    assert read_again(file, encoding).text == text


@pytest.mark.parametrize(
    "data",
    [b"plain", f"{ENGLISH}é".encode(), (ROOT / "README.zh.md").read_text("utf-8").encode("gb18030")],
    ids=["ascii", "utf-8", "gbk"],
)
def test_a_sure_reading_raises_no_doubt(data):
    assert not held(data).notes["doubtful"]


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("passed", "ascii"),
        ("测试通过", "utf-8"),
        ("测试通过", "gbk"),
        ("甄嬛m", "utf-16"),
        ("ok", "utf-16-le"),
    ],
)
def test_a_log_with_colour_codes_is_text(word, encoding):
    log = f"\x1b[32mINFO\x1b[0m \x1b[1;34m12:00\x1b[0m {word}\x1b[K\n" * 50
    assert held(log.encode(encoding)).text == log


def test_a_stray_zero_byte_is_dropped():
    assert held(b"first line\0\nsecond line\n").text == "first line\nsecond line\n"


@pytest.mark.parametrize(
    ("name", "data", "key"),
    [
        ("a.gif", picture(form="GIF"), "files.binary"),
        ("a.txt", random.Random(0).randbytes(4000), "files.binary"),
        ("a.txt", bytes(100), "files.binary"),
        ("a.txt", b"", "files.empty"),
        ("a.pdf", b"", "files.empty"),
        ("a.md", b"\xef\xbb\xbf \r\n", "files.empty"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_refusal_names_the_file_and_the_cause(name, data, key):
    assert refusal(name, data) == key


def test_limits_on_size(monkeypatch):
    assert refusal("a.txt", bytes(attachments.MAX_UPLOAD_BYTES + 1)) == "files.too_large"
    monkeypatch.setattr(attachments, "MAX_TEXT_CHARS", 10)
    assert held(b"x" * 10).text == "x" * 10
    assert refusal("a.txt", b"x" * 11) == "files.too_long"


@pytest.mark.parametrize(
    ("name", "clean"),
    [
        ("季度 报告 (1).PDF", "季度 报告 (1).PDF"),
        ("C:\\Users\\me\\a.txt", "a.txt"),
        ("../../a.txt", "a.txt"),
        ('a\n"b"<u>\u202e\0\ud800.txt', "a _b__u_.txt"),
        ("..", "file"),
        ("", "file"),
        ("x" * 5000 + ".csv", "x" * 79 + "…" + "x" * 16 + ".csv"),
    ],
    ids=range(7),
)
def test_names_are_safe_to_show(name, clean):
    assert clean_name(name) == clean
