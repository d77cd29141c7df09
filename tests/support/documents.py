"""Files made for tests."""

import io
import zipfile

import pytest
from PIL import Image, ImageDraw
from pypdf import PdfWriter
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    NameObject,
    NumberObject,
    RectangleObject,
    TextStringObject,
)

from chatbot.errors import ChatError
from chatbot.files.attachments import read_attachment


def refusal(name, data):
    with pytest.raises(ChatError) as caught:
        read_attachment(name, data)
    assert name in caught.value.sentence("en")
    assert name in caught.value.sentence("zh")
    return caught.value.key


def named(**fields):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in fields.items()})


def pdf(*pages, password=None, repeat=1):
    return pdf_of(*(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET\n" * repeat for text in pages), password=password)


def pdf_of(*contents, font=None, fields=(), password=None):
    """A page for each content stream, which may use the font /F. `fields` are form widgets of the first."""
    writer = PdfWriter()
    font = font or named(
        Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
    )
    for content in contents:
        page = writer.add_blank_page(400, 400)
        page[NameObject("/Resources")] = named(Font=named(F=font))
        stream = DecodedStreamObject()
        stream.set_data(content.encode())
        page.replace_contents(stream.flate_encode())
    if fields:
        added = [writer.add_annotation(0, field).indirect_reference for field in fields]
        writer.root_object[NameObject("/AcroForm")] = named(Fields=ArrayObject(added))
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(out := io.BytesIO())
    return out.getvalue()


def cid_font(encoding, ordering):
    """Not embedded and with no table of its characters, as in many Chinese and Japanese files."""
    system = named(
        Registry=TextStringObject("Adobe"), Ordering=TextStringObject(ordering), Supplement=NumberObject(2)
    )
    common = {"Type": NameObject("/Font"), "BaseFont": NameObject("/Song")}
    glyphs = named(Subtype=NameObject("/CIDFontType0"), CIDSystemInfo=system, **common)
    return named(
        Subtype=NameObject("/Type0"),
        Encoding=NameObject(encoding),
        DescendantFonts=ArrayObject([glyphs]),
        **common,
    )


def form_field(name, value):
    """A text field, or a tick box if the value is a bool."""
    common = {
        "Subtype": NameObject("/Widget"),
        "T": TextStringObject(name),
        "Rect": RectangleObject([9, 9, 99, 29]),
    }
    if isinstance(value, str):
        return named(FT=NameObject("/Tx"), V=TextStringObject(value), **common)
    state = NameObject("/Yes" if value else "/Off")
    return named(
        FT=NameObject("/Btn"), V=state, AS=state, AP=named(N=named(Yes=named(), Off=named())), **common
    )


def saved(document):
    """The bytes of anything that has a `save`."""
    document.save(out := io.BytesIO())
    return out.getvalue()


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return out.getvalue()


def picture(width=640, height=480, form="PNG", colour="red", **options):
    """A circle on white."""
    image = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(image).circle((width / 2, height / 2), min(width, height) / 3, colour)
    image.save(out := io.BytesIO(), form, **options)
    return out.getvalue()
