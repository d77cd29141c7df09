"""Which tabs may follow a reply live. A browser gives a host six connections, and Stop needs a free one."""

from collections.abc import Iterator
from contextlib import contextmanager

from chatbot.ui.tab import Tab

FOLLOWING_TABS = 3  # of one browser; its other tabs poll


class Followers:
    def __init__(self) -> None:
        self._tabs: dict[
            str, list[int]
        ] = {}  # by browser, once for each event; a tab's events share a stream

    @contextmanager
    def admit(self, tab: Tab, wanted: bool) -> Iterator[bool]:
        token = tab.token
        if not wanted or len({*self._tabs.get(token, ()), id(tab)}) > FOLLOWING_TABS:
            yield False
            return
        tabs = self._tabs.setdefault(token, [])
        tabs.append(id(tab))
        try:
            yield True
        finally:
            tabs.remove(id(tab))
            if not tabs:
                del self._tabs[token]
