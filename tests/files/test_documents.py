"""PDF and Office files."""

import io
import json
import subprocess
import sys
import zipfile
from datetime import date, datetime

import docx
import openpyxl
import pptx
import pytest
import xlwt
from openpyxl.comments import Comment
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.opc.package import Part
from pptx.opc.packuri import PackURI
from pypdf import PdfWriter

from chatbot.files import attachments
from chatbot.files.attachments import read_attachment
from chatbot.service import Service
from chatbot.ui.tab import Tab
from chatbot.ui.views.templates import render
from tests.support.documents import cid_font, form_field, pdf, pdf_of, picture, refusal, saved, zipped

pytestmark = pytest.mark.slow

COMPOUND = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


def text_of(name, data):
    return read_attachment(name, data).text


def at(x, y, shown):
    return f"BT /F 12 Tf {x} {y} Td {shown} Tj ET\n"


@pytest.mark.parametrize(("name", "password"), [("A.PDF", None), ("download", None), ("no-printing.pdf", "")])
def test_a_pdf_gives_its_pages_and_names_the_empty_ones(name, password):
    read = read_attachment(name, pdf("One", "", "Two", password=password))
    assert (read.text, read.notes) == ("One\n\nTwo", {"blank_pages": [2]})


@pytest.mark.parametrize(
    ("text", "codec", "encoding", "ordering"),
    [("季度报告", "gbk", "/GBK-EUC-H", "GB1"), ("日本語の文書", "cp932", "/90ms-RKSJ-V", "Japan1")],
)
def test_a_pdf_in_chinese_or_japanese(text, codec, encoding, ordering):
    data = pdf_of(at(50, 300, f"<{text.encode(codec).hex()}>"), font=cid_font(encoding, ordering))
    assert text_of("a.pdf", data) == text


def test_a_space_that_is_printed_over_is_not_read():
    page = "BT /F 12 Tf 20 300 Td [<d0d5> <20> 1000 <c3fb> <20> <c4ea>] TJ ET"
    assert text_of("a.pdf", pdf_of(page, font=cid_font("/GBK-EUC-H", "GB1"))) == "姓名 年"


def test_the_cells_of_a_table_stay_apart():
    cells = at(20, 300, "(0)") + at(60, 300, "(1,491)") + at(120, 300, "(2,315)")
    assert text_of("a.pdf", pdf_of(cells)) == "0 1,491 2,315"
    chinese = at(20, 300, "<d0d5c3fb>") + at(80, 300, "<c4eac1e4>")
    assert text_of("a.pdf", pdf_of(chinese, font=cid_font("/GBK-EUC-H", "GB1"))) == "姓名 年龄"


def test_bold_made_by_overprinting_is_read_once():
    page = at(20, 300, "(Hall fill 1100)") + "".join(at(20 + n, 200 - 9 * n, f"({n})") for n in range(8))
    assert text_of("a.pdf", pdf_of(page + at(20.5, 300.4, "(Hall fill 1100)"))) == text_of(
        "a.pdf", pdf_of(page)
    )
    assert text_of("a.pdf", pdf_of(page)).startswith("Hall fill 1100")


def test_letters_that_are_each_printed_twice_are_read_once():
    assert text_of("a.pdf", pdf_of("BT /F 12 Tf 20 300 Td [(H) 700 (He) 530 (ey) 480 (y)] TJ ET")) == "Hey"


def test_form_values_are_kept():
    fields = [
        form_field(*each) for each in {"Name": "张三", "Born": "", "Agrees": True, "Objects": False}.items()
    ]
    assert text_of("a.pdf", pdf_of(at(20, 300, "(Form)"), fields=fields)) == "Form\nName: 张三\nAgrees: Yes"


def test_glyphs_with_no_meaning_are_not_sent():
    data = pdf_of(at(20, 300, f"<{'000400050006' * 20}>"), font=cid_font("/Identity-H", "Identity"))
    assert refusal("a.pdf", data) == "files.garbled"
    both = PdfWriter(clone_from=io.BytesIO(pdf("Cover")))
    both.append(io.BytesIO(data))
    both.write(out := io.BytesIO())
    read = read_attachment("a.pdf", out.getvalue())
    assert (read.text, read.notes) == ("Cover", {"garbled_pages": [2]})


def test_word_keeps_headings_lists_and_tables():
    document = docx.Document()
    document.add_heading("季度报告", 1)
    paragraph = document.add_paragraph("a < b & c_d, 10")
    paragraph.add_run("2").font.superscript = True
    document.add_picture(io.BytesIO(picture()))
    grid = document.add_table(3, 3)
    for index, text in enumerate(["City", "", "Sum", "北京", "a|b", "1", "", "", "2"]):
        grid.cell(*divmod(index, 3)).text = text
    grid.cell(0, 0).merge(grid.cell(0, 1))
    grid.cell(1, 0).merge(grid.cell(2, 0))
    document.add_paragraph("End")
    assert text_of("download", saved(document)) == (
        "# 季度报告\n\na < b & c_d, 10^2\n\n| City |  | Sum |\n| 北京 | a\\|b | 1 |\n|  |  | 2 |\n\nEnd"
    )


def test_word_keeps_fields_and_marks_struck_text_and_equations():
    document = docx.Document()
    paragraph = document.add_paragraph()
    paragraph.add_run("100").font.strike = True
    paragraph.add_run("80 until ")
    names = docx.oxml.ns.nsdecls("w", "m")
    for xml in (
        f'<w:fldSimple {names} w:instr="DATE"><w:r><w:t>2024-01-02</w:t></w:r></w:fldSimple>',
        f"<m:oMathPara {names}><m:oMath><m:r><m:t>x</m:t></m:r></m:oMath></m:oMathPara>",
    ):
        paragraph._p.append(docx.oxml.parse_xml(xml))
    assert text_of("a.docx", saved(document)) == "~~100~~80 until 2024-01-02[equation]"


def test_word_keeps_headers_footers_and_comments():
    document = docx.Document()
    price = document.add_paragraph("Pay 100").runs
    document.add_comment(price, "Should be 80", author="Ada Lee", initials="AL")
    for section in (document.sections[0], document.add_section()):
        section.header.is_linked_to_previous = False
        section.header.paragraphs[0].text = "Draft\t机密"
    document.sections[0].footer.paragraphs[0].text = "Ref 2024-17"
    read = read_attachment("a.docx", saved(document))
    assert (read.text, read.notes) == (
        "Header: Draft 机密\n\nPay 100[AL1]\n\nComment [AL1]: Should be 80\n\nFooter: Ref 2024-17",
        {},
    )
    stripped = with_part(saved(document), "word/comments.xml", "<comments/>")
    assert text_of("a.docx", stripped) == "Header: Draft 机密\n\nPay 100\n\nFooter: Ref 2024-17"


def with_part(data, name, content):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return zipped({each: archive.read(each) for each in archive.namelist()} | {name: content})


@pytest.mark.parametrize(
    ("part", "kind"),
    [
        ("word/media/image1.png", "pictures"),
        ("word/charts/chart1.xml", "charts"),
        ("word/diagrams/data1.xml", "smartart"),
    ],
)
def test_the_tray_names_what_a_document_is_read_without(chats, part, kind):
    document = docx.Document()
    document.add_paragraph("Text")
    read = read_attachment("a.docx", with_part(saved(document), part, "<a/>"))
    assert (read.text, read.notes) == ("Text", {"left_out": [kind]})
    chat = chats()
    chat.do(Service.attach, "a.docx", read)
    copy = chat.other()
    copy.do(Service.import_session, chat.read(Service.export_document))
    tray = render("files", "en", now=copy.now, tab=Tab(), notice=None, info=chat.service.info())
    assert f"{kind} are left out" in tray.lower().replace("smartart diagrams", "smartart")


ROW = ["007", 3, 0.1 + 0.2, True, date(2024, 2, 1), datetime(2024, 2, 1, 9, 30), 13_800_138_000]
SHEET = "## 销售\n| 007 | 3 | 0.3 | TRUE | 2024-02-01 | 2024-02-01 09:30:00 | 13800138000 |"


def test_excel_keeps_sheet_names_and_dates():
    book = openpyxl.Workbook()
    book.active.title = "销售"
    book.active.append(ROW)
    book.create_sheet("Empty")
    hidden = book.create_sheet("Rates")
    hidden.sheet_state = "hidden"
    hidden.append(["a", None, "#DIV/0!"])
    assert text_of("a.xlsx", saved(book)) == f"{SHEET}\n\n## Rates (hidden)\n| a |  | #DIV/0! |"


def test_excel_keeps_comments_with_their_sheet_and_cell():
    book = openpyxl.Workbook()
    book.active.append(["Rent", 900])
    book.active["B1"].comment = Comment("Rises\nin May", "Ada")
    book.create_sheet("备注")["C3"].comment = Comment("待定", "Ada")
    assert text_of("a.xlsx", saved(book)) == (
        "## Sheet\n| Rent | 900 |\nComment on B1: Rises in May\n\n## 备注\nComment on C3: 待定"
    )


def test_excel_keeps_text_boxes():
    book = openpyxl.Workbook()
    book.active.append(["Rent"])
    book.active.add_image(openpyxl.drawing.image.Image(io.BytesIO(picture())))
    box = "<wsDr><sp><txBody><p><r><t>Before tax</t></r></p></txBody></sp></wsDr>"
    data = with_part(saved(book), "xl/drawings/drawing1.xml", box)
    assert text_of("a.xlsx", data) == "## Sheet\n| Rent |\nText boxes: Before tax"


def test_the_older_excel_format():
    book = xlwt.Workbook()
    sheet = book.add_sheet("销售")
    for column, value in enumerate(ROW):
        style = xlwt.easyxf(num_format_str="DD/MM/YY hh:mm" if isinstance(value, date) else "General")
        sheet.write(0, column, value, style)
    read = read_attachment("a.xls", saved(book))
    assert (read.text, read.notes) == (SHEET, {})
    note = bytes.fromhex("5d003400 15001200 19000100 1140") + bytes(42)  # the OBJ record of a comment
    data = book.get_biff_data()
    book.get_biff_data = lambda: data[:-4] + note + data[-4:]
    read = read_attachment("a.xls", saved(book))
    assert (read.text, read.notes) == (SHEET, {"left_out": ["comments"]})


def test_powerpoint_keeps_tables_groups_charts_and_notes():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "计划"
    grid = slide.shapes.add_table(1, 2, 0, 0, 99, 99).table
    grid.cell(0, 0).text, grid.cell(0, 1).text = "Q1", "12"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    chart = CategoryChartData()
    chart.categories = ["East", "West"]
    chart.add_series("Sales", (1.5, 2))
    slide.shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, 0, 0, 99, 99, chart)
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    assert text_of("a.pptx", saved(deck)) == (
        "## Slide 1\n计划\n| Q1 | 12 |\nGrouped\n|  | East | West |\n| Sales | 1.5 | 2 |\nNotes: Speak slowly"
    )


@pytest.mark.parametrize(
    ("relation", "comment"),
    [
        ("openxmlformats.org/officeDocument/2006", "<text>Too bold</text>"),
        ("microsoft.com/office/2018/10", "<txBody><p><r><t>Too </t></r><r><t>bold</t></r></p></txBody>"),
    ],
)
def test_powerpoint_keeps_comments_in_either_form(relation, comment):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Plan"
    xml = f'<cmLst xmlns="urn:comments"><cm>{comment}</cm></cmLst>'.encode()
    part = Part(PackURI("/ppt/comments/comment1.xml"), "application/xml", deck.part.package, xml)
    slide.part.relate_to(part, f"http://schemas.{relation}/relationships/comments")
    assert text_of("a.pptx", saved(deck)) == "## Slide 1\nPlan\nComment: Too bold"


def far_apart():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    return saved(book)


@pytest.mark.parametrize(
    ("name", "make", "key"),
    [
        ("a.pdf", lambda: pdf("", ""), "scanned"),
        ("a.pdf", lambda: pdf("secret", password="word"), "encrypted"),
        ("a.pdf", lambda: pdf("hello")[:200], "damaged"),
        ("a.pdf", lambda: b"<html>Sign in first</html>", "damaged"),
        ("a.pdf", lambda: pdf("x", repeat=1_500_000), "too_complex"),
        ("a.docx", lambda: zipped({"word/document.xml": "hello"}), "damaged"),
        ("a.docx", lambda: saved(docx.Document())[:900], "damaged"),
        ("a.docx", lambda: saved(docx.Document()), "empty"),
        ("a.docx", lambda: zipped({"word/document.xml": bytes(301 * 2**20)}), "too_complex"),
        ("a.docx", lambda: COMPOUND + "EncryptedPackage\0".encode("utf-16-le"), "encrypted"),
        ("a.doc", lambda: COMPOUND + "WordDocument\0".encode("utf-16-le"), "old_office"),
        ("a.zip", lambda: zipped({"a.txt": "hello"}), "binary"),
        ("a.xlsx", far_apart, "too_complex"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(name, make, key, monkeypatch):
    if key == "too_complex" and sys.platform != "linux":
        pytest.skip("only Linux caps memory")
    if key == "too_complex":
        monkeypatch.setattr(attachments, "READER_MEMORY_BYTES", 200 * 2**20)
    assert refusal(name, make()) == f"files.{key}"


def read_with(code, monkeypatch):
    """Every reader is this program, started as a reader is."""
    run = subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda _, **options: run([sys.executable, "-c", code], **options))


def test_a_file_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr(attachments, "READER_SECONDS", 0.1)
    answer = json.dumps({"text": "Too late", "notes": {}, "data": ""})
    read_with(f"import time; time.sleep(120); print({answer!r})", monkeypatch)
    assert refusal("a.pdf", pdf("x")) == "files.too_complex"


def test_a_reader_gets_no_key(monkeypatch):
    monkeypatch.setenv("DASHSCOPE_API_KEY", "sk-made-up")
    code = "import json, os; print(json.dumps({'text': str(dict(os.environ)), 'notes': {}, 'data': ''}))"
    read_with(code, monkeypatch)
    environment = text_of("a.pdf", pdf("x"))
    assert "PYTHONPATH" in environment
    assert "sk-made-up" not in environment


def test_no_reader_loads_with_the_service():
    readers = "chardet", "pypdfium2", "mammoth", "python_calamine", "pptx", "PIL"
    code = f"import sys, chatbot.service; sys.exit(' '.join(set({readers}) & set(sys.modules)) or None)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""
