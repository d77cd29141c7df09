"""Attached files, as people really save them."""

import io
import random
import subprocess
import sys
import zipfile

import pytest

from chatbot.errors import ChatError
from chatbot.files import attachments
from chatbot.files.attachments import clean_name, read_attachment
from tests.support.documents import pdf


def zipped():
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", "hello")
    return out.getvalue()


def refusal(name, data):
    with pytest.raises(ChatError) as caught:
        read_attachment(name, data)
    assert name in caught.value.sentence("en")
    assert name in caught.value.sentence("zh")
    return caught.value.key


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(
    "text",
    [
        "你好，世界！\n",
        "测试\n",
        "姓名,年龄\n张三,25\n",
        "# 标题\n\n内容",
        "a",
        "Привет, мир\n",
        "# coding: latin-1\nprint('你好')\n",
        "\x1b[31m!!!@@@###\x1b[0m\n",
        "x" * 20_000 + "结尾",
    ],
    ids=lambda text: ascii(text[:8]),
)
def test_text_reads_the_same_however_it_was_saved(text, encoding):
    assert read_attachment("NOTES.TXT", text.replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
@pytest.mark.parametrize("text", ["你好", "联通", "你好，世界！", "我叫瑶瑶"])
def test_a_few_chinese_characters_are_enough(text, encoding):
    assert read_attachment("a.txt", text.encode(encoding)) == text


def test_a_stray_zero_byte_is_dropped():
    assert read_attachment("a.log", b"first line\0\nsecond line\n") == "first line\nsecond line\n"


@pytest.mark.parametrize(
    ("name", "data", "key"),
    [
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1", "files.binary"),
        ("a.docx", zipped(), "files.binary"),
        ("a.txt", random.Random(0).randbytes(4000), "files.binary"),
        ("a.txt", bytes(100), "files.binary"),
        ("a.csv", "Herr Müller".encode("cp1252"), "files.binary"),
        ("a.txt", b"", "files.empty"),
        ("a.pdf", b"", "files.empty"),
        ("a.md", b"\xef\xbb\xbf \r\n", "files.empty"),
        ("a.pdf", pdf("", ""), "files.scanned"),
        ("a.pdf", pdf("secret", password="word"), "files.encrypted"),
        ("a.pdf", pdf("hello")[:200], "files.damaged"),
        ("a.pdf", b"<html>Sign in first</html>", "files.damaged"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_refusal_names_the_file_and_the_cause(name, data, key):
    assert refusal(name, data) == key


@pytest.mark.parametrize(("name", "password"), [("A.PDF", None), ("download", None), ("no-printing.pdf", "")])
def test_a_pdf_gives_its_pages(name, password):
    assert read_attachment(name, pdf("One", "", "Two", password=password)) == "One\n\nTwo"


def test_limits_on_size(monkeypatch):
    assert refusal("a.txt", bytes(attachments.MAX_UPLOAD_BYTES + 1)) == "files.too_large"
    monkeypatch.setattr(attachments, "MAX_TEXT_CHARS", 10)
    assert read_attachment("a.txt", b"x" * 10) == "x" * 10
    assert refusal("a.txt", b"x" * 11) == "files.too_long"
    assert refusal("a.pdf", pdf("x" * 6, "y" * 6)) == "files.too_long"


def test_a_pdf_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr(attachments, "PDF_SECONDS", 1)
    assert refusal("a.pdf", pdf("x", repeat=1_000_000)) == "files.too_complex"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")
def test_a_pdf_that_takes_too_much_memory_is_given_up(monkeypatch):
    monkeypatch.setattr(attachments, "PDF_MEMORY_BYTES", 100 * 2**20)
    assert read_attachment("a.pdf", pdf("x")) == "x"
    assert refusal("a.pdf", pdf("x", repeat=1_000_000)) == "files.too_complex"


def test_the_pdf_reader_gets_no_key(monkeypatch):
    monkeypatch.setenv("DASHSCOPE_API_KEY", "sk-made-up")
    run = subprocess.run
    show = [sys.executable, "-c", "import os; print(dict(os.environ))"]
    monkeypatch.setattr(subprocess, "run", lambda _, **options: run(show, **options))
    environment = read_attachment("a.pdf", pdf("x"))
    assert "PYTHONPATH" in environment
    assert "sk-made-up" not in environment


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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_is_read_with_its_mark_and_refused_by_name_without(encoding):
    text = "Notes: 会议定在周五\n"
    assert read_attachment("a.txt", f"\ufeff{text}".encode(encoding)) == text
    with pytest.raises(ChatError, match="unknown encoding"):
        read_attachment("a.txt", text.encode(encoding))
