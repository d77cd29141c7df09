"""The page's styles and scripts. They go in the head, since Gradio rewrites the selectors in `css`."""

from importlib.resources import files

_STATIC = files("chatbot.ui").joinpath("static")


def static(name: str) -> str:
    return _STATIC.joinpath(name).read_text(encoding="utf-8")


def page_head() -> str:
    styles, scripts = (
        _joined("page.css", "gradio_internals.css"),
        _joined("gradio_internals.js", "page.js", "draft.js", "scroll.js"),
    )
    return f"<style>{styles}</style><script>{scripts}</script>"


def _joined(*first: str) -> str:
    """These files, then the others of their kind, which build on them."""
    suffix = first[0][first[0].rindex(".") :]
    others = sorted({file.name for file in _STATIC.iterdir() if file.name.endswith(suffix)} - set(first))
    return "\n".join(map(static, [*first, *others]))
