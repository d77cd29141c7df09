"""Images: how they are prepared, counted, sent and kept."""

import io
import struct
import zlib
from base64 import b64decode

import pytest
from PIL import Image

from chatbot.errors import ChatError, LimitError, OverBudgetError
from chatbot.files.attachments import read_again, read_attachment
from chatbot.files.readers import image as reader
from chatbot.records import Visitor
from chatbot.service import Service
from tests.support.apps import new_id
from tests.support.chats import words
from tests.support.documents import picture, refusal
from tests.support.engines import Plain, open_chat, routed
from tests.support.old_chats import import_file
from tests.support.standin import Reply

SEES, BLIND = "qwen3.7-plus", "qwen-plus"


def opened(data):
    return Image.open(io.BytesIO(data))


def sent_images(record):
    contents = [message["content"] for message in record.body["messages"]]
    urls = [part["image_url"]["url"] for each in contents if isinstance(each, list) for part in each[:-1]]
    return [b64decode(url.partition(",")[2]) for url in urls]


def is_near(call, record):
    """The stand-in frames text as another model does, by a few tokens."""
    return abs(call.counted_input - record.input_tokens) < 10


@pytest.fixture
def chat(chats):
    chat = chats(model=SEES, models=[SEES, BLIND])
    chat.image = chat.do(Service.attach, "dot.png", reader.read(picture(), "high"))
    return chat


@pytest.mark.slow
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
def test_a_photo_is_turned_upright_stripped_and_scaled_down(form):
    photo, exif = Image.new("RGB", (3000, 2000), "white"), Image.Exif()
    photo.paste("blue", (0, 0, 500, 2000))  # the left edge, which belongs at the top
    exif[0x0112], exif[0x010F] = 6, "Secret Camera Co"
    photo.save(out := io.BytesIO(), form, exif=exif)
    read = read_attachment("IMG_1", out.getvalue())
    sent = opened(read.data)
    assert sent.size == (1182, 1773) == (read.notes["image"]["width"], read.notes["image"]["height"])
    assert sent.getpixel((900, 20))[0] < 30 and sent.getpixel((20, 1700))[0] > 220
    assert b"Secret" not in read.data and not sent.getexif()


@pytest.mark.parametrize(
    ("mode", "colour", "seen"),
    [("RGBA", (0, 0, 0, 0), 255), ("I;16", 128 * 257, 128), ("1", 0, 0), ("LA", (9, 255), 9)],
)
def test_every_kind_of_pixel_keeps_its_shade(mode, colour, seen):
    Image.new(mode, (40, 40), colour).save(out := io.BytesIO(), "PNG")
    assert opened(reader.read(out.getvalue(), "high").data).getpixel((5, 5)) == (seen,) * 3


def test_a_thin_strip_gets_a_margin():
    assert opened(reader.read(picture(9000, 3), "high").data).size == (4096, 32)


@pytest.mark.slow
def test_too_many_pixels_are_refused_from_the_header_alone():
    small = picture(8, 8)
    header = b"IHDR" + struct.pack(">II", 9000, 9000) + small[24:29]
    huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    assert refusal("a.png", huge) == "files.too_many_pixels"
    assert refusal("a.jpg", picture(form="JPEG")[:700]) == "files.damaged"


def test_an_image_is_counted_as_it_is_billed_and_stays_with_its_turn(chat, server, chats):
    assert chat.image.tokens == 20 * 15 + 2
    priced = chat.do(Service.draft, "What colour?")
    assert not priced.exact and "base64" not in str(chat.preview("What colour?").messages)
    assert chat.send("What colour? {0}").error is None
    assert sent_images(server.requests[-1]) == [chat.image.data]
    assert priced.tokens > 302 and is_near(chat.now.calls[-1], server.requests[-1])

    restarted = chat.on(chats(model=SEES))
    restarted.send("Sure?")
    restarted.send("Really?", replaces=1)
    assert [sent_images(each) for each in server.requests[1:]] == [[chat.image.data]] * 2
    assert is_near(restarted.now.calls[1], server.requests[1])


def test_an_image_that_a_model_bills_its_own_way_passes_no_cap(chats, server):
    def attach(colour):
        chat.do(Service.attach, "dot.png", reader.read(picture(colour=colour), "high"))

    def cap(more):
        chat.do(Service.set_options, {"token_cap": chat.now.totals.tokens + more})

    with Plain(routed("smol", architecture={"input_modalities": ["text", "image"]})) as router:
        chat = open_chat(chats, router)
        router.script(Reply("Red.", usage={"prompt_tokens": 889, "completion_tokens": 2}))
        attach("red")
        cap(600)
        with pytest.raises(OverBudgetError):
            chat.send("What colour?")
        cap(20_000)
        assert chat.send("What colour?").totals.tokens == 891
        cap(1_500)  # enough, now that a bill has given the figure
        assert chat.send("Sure?").error is None
        attach("blue")
        cap(1_500)
        with pytest.raises(OverBudgetError):
            chat.send("And this?")


def test_an_image_on_a_model_whose_rule_is_known_needs_no_more_than_its_count(chat):
    chat.do(Service.set_options, {"token_cap": 600})
    assert chat.send("What colour?").error is None


def test_an_image_leaves_the_prompt_with_its_turn(chat, server):
    chat.do(Service.set_options, {"context_window_tokens": 4096})
    chat.send("")
    for _ in range(4):
        chat.send(words(300))
    assert sent_images(server.requests[-1])
    assert chat.compact().error is None
    chat.send("And now?")
    assert not sent_images(server.requests[-1]) and not chat.now.context.images


@pytest.mark.slow
def test_less_detail_costs_less_and_can_be_taken_back(chat, server):
    def choose(detail):
        file = chat.read(Service.waiting_file, chat.now.waiting_files[0].id)
        chat.do(Service.revise_file, file.id, read_again(file, detail))
        return chat.now.waiting_files[0].tokens

    assert [choose("low"), choose("high"), choose("low")] == [132, 302, 132]
    chat.send("Look")
    assert opened(sent_images(server.requests[-1])[0]).size == (418, 313)


def test_a_model_that_cannot_see_never_drops_an_image_silently(chat, server):
    chat.do(Service.set_options, {"model": BLIND})
    with pytest.raises(ChatError, match="qwen-plus cannot see"):
        chat.send("Look")
    assert chat.now.waiting_files and not server.requests

    chat.do(Service.set_options, {"model": SEES})
    chat.send("Look")
    chat.do(Service.set_options, {"model": BLIND})
    assert chat.send("And you?").error is None
    assert not sent_images(server.requests[-1])
    assert is_near(chat.now.calls[-1], server.requests[-1])
    assert chat.history[-1].notes["notices"] == [["files.unseen", {"model": BLIND, "count": 1}]]


def test_a_model_that_can_see_is_offered_though_the_owner_listed_none(chats):
    chat = chats()
    assert chat.service.info().vision_models == (SEES,)
    chat.do(Service.set_options, {"model": SEES})
    assert chat.now.config.vision
    assert chats(public=True).service.info().vision_models == ()
    with Plain(routed("a"), routed("b", architecture={"input_modalities": ["text", "image"]})) as router:
        assert open_chat(chats, router).service.info().vision_models == ("b",)


@pytest.mark.parametrize("current", [SEES, BLIND])
def test_another_model_is_priced_with_the_images_that_it_would_be_sent(chats, chat, current):
    def priced_on(model):
        chat.do(Service.set_options, {"model": model})
        return chats.wait(chat.service.price_on_models(chat.id, "Look", None, [SEES, BLIND]))

    assert {name: cost.unseen for name, cost in priced_on(current).items()} == {SEES: False, BLIND: True}
    priced_on(SEES)
    chat.send("Look")
    for name, cost in priced_on(current).items():
        assert not cost.unseen
        assert cost.tokens == pytest.approx(priced_on(name)[name].tokens, abs=15)


def test_only_the_owner_fetches_an_image_and_a_delete_erases_it(chat):
    key = chat.image.notes["image"]["key"]
    chat.send("Look")
    assert chat.do(Service.image, key) == chat.image.data
    for other in (chat.other(chat.id, Visitor.of(new_id())), chat.other()):
        with pytest.raises(ChatError):
            other.do(Service.image, key)
    chat.delete()
    assert chat.whole.files == []


def test_images_count_towards_what_a_visitor_may_store(chats):
    chat = chats(model=SEES, visitor_stored_mb=1)
    Image.effect_noise((1400, 1400), 99).save(out := io.BytesIO(), "JPEG")
    with pytest.raises(LimitError):
        for _ in range(2):
            chat.do(Service.attach, "noise.jpg", reader.read(out.getvalue(), "high"))


def test_an_export_carries_images_and_cannot_understate_their_size(chat, server):
    chat.send("Look")
    document, copy = chat.read(Service.export_document), chat.other()
    copy.do(Service.import_session, document)
    copy.send("Again")
    assert sent_images(server.requests[-1]) == [chat.image.data]

    document["messages"][0]["images"][0]["width"] = 32
    with pytest.raises(ChatError, match="messages 1 images"):
        chat.other().do(Service.import_session, document)
    document["files"][0]["notes"]["image"]["width"] = 32
    with pytest.raises(ChatError, match="files 1"):
        chat.other().do(Service.import_session, document)


def test_every_database_keeps_an_image_and_streams_an_export(chats, server, database_url):
    chat = chats(model=SEES, database_url=database_url)
    image = chat.do(Service.attach, "dot.png", reader.read(picture(), "high"))
    chat.do(Service.attach, "a.txt", "OTTER-9")
    chat.send("Look")
    chat.undo()
    chat.send("Look again")
    with chat.chats.wait(chat.service.export_all(chat.visitor)).file as file:
        elsewhere = chat.other(visitor=Visitor.of(new_id()))
        copy = elsewhere.other(import_file(elsewhere, file.read())[-1].session_id)
    copy.send("And now?")
    assert [sent_images(each) for each in server.requests] == [[image.data]] * 3
    assert "OTTER-9" in str(server.requests[-1].body)
