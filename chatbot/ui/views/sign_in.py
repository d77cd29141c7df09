"""The cards shown over the page: signing in and out, and carrying a history to another device."""

from chatbot.errors import ChatError
from chatbot.locales import Language
from chatbot.ui.views.templates import render


def door_card(
    language: Language,
    refusal: ChatError | None,
    arriving: bool,
    asks_password: bool,
    asks_name: bool,
    dead_link: bool,
) -> str:
    """Empty when nothing stands in the way. `arriving`: they opened a link from another device."""
    if refusal is None and not arriving:
        return ""
    return render(
        "door",
        language,
        refusal=refusal,
        arriving=arriving,
        asks_password=asks_password,
        asks_name=asks_name,
        dead_link=dead_link,
    )


def leaving_card(language: Language) -> str:
    """A browser's token is the only key to its own chats, so signing out has to leave it there."""
    return render("leaving", language)


def carry_card(language: Language, link: str, minutes: int, on_loopback: bool) -> str:
    return render("carry", language, link=link, code=qr_code(link), minutes=minutes, on_loopback=on_loopback)


def qr_code(link: str) -> str:
    """A data URL. Dark on white in either theme, which is what cameras read."""
    import segno

    return segno.make_qr(link, error="m").svg_data_uri(scale=4, light="white")
