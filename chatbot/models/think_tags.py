"""Tells reasoning from the reply where a server sends both as content, with think tags or half of them."""

THINK, END_THINK = "<think>", "</think>"


class Text(list[str]):
    """Pieces that wait to be sent on."""

    def take(self, last: bool) -> str:
        text = "".join(self)
        self.clear()
        if text.isascii():
            return text
        if not last and "\ud800" <= text[-1] <= "\udbff":  # half of an emoji; the rest may follow
            self.append(text[-1])
            text = text[:-1]
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class ThinkSplitter:
    """A template that writes <think> itself leaves only </think> in the stream.

    Until that tag arrives nothing shows which of the two is being written. So the last reply is taken as a
    guide, and a wrong guess is `revised`: all the text so far is given again, in its right place.
    """

    def __init__(self, expect_open: bool = False, tags_discussed: bool = False) -> None:
        self.text, self.reasoning = Text(), Text()
        self.revised = False
        self.was_open: bool | None = None  # the template had opened the block; None until that is clear
        self._expect_open = expect_open
        self._phase = "opening"  # then "thinking" and "closing" if there are tags, then "text"
        self._held = ""  # may be the start of a tag
        # All the content, while its place is only a guess.
        self._guessed: list[str] | None = None if tags_discussed and not expect_open else []

    def add_reasoning(self, text: str) -> None:
        """From a field of its own: this server does the splitting."""
        if self._phase == "opening":
            self._expect_open, self.was_open = False, False
        self._guessed = None
        self.reasoning.append(text)

    def add(self, text: str) -> None:
        if self._phase != "text":
            self._split(self._held + text)
            return
        self.text.append(text)
        if self._guessed is not None:
            self._guessed.append(text)
            if ">" in text:
                self._find_lone_end(self._guessed)

    def end(self, whole: bool) -> None:
        """`whole`: the model chose to stop, so it was not in the middle of its reasoning."""
        if whole and self._phase == "thinking" and self._guessed is not None:
            self._revise("", "".join(self._guessed))
            self.was_open = False
        else:
            (self.reasoning if self._phase == "thinking" else self.text).append(self._held)

    def _split(self, text: str) -> None:
        fresh, self._held = text[len(self._held) :], ""
        if self._phase == "opening":
            start = text.lstrip()
            if THINK.startswith(start) and start != THINK and len(text) < 64:
                self._held = text
            elif start.startswith(THINK):
                self._phase, text, self._guessed = "thinking", start.removeprefix(THINK), None
            elif self._expect_open:
                self._phase, fresh = "thinking", text
            else:
                self._phase = "text"
                self.add(text)
                return
        if self._phase == "thinking":
            thought, tag, text = text.partition(END_THINK)
            if tag:
                self._phase, self._guessed = "closing", None
            elif (cut := thought.rfind("<")) >= 0 and END_THINK.startswith(thought[cut:]):
                thought, self._held = thought[:cut], thought[cut:]
            if self._guessed is not None:
                self._guessed.append(fresh)
            self.reasoning.append(thought)
        if self._phase == "closing" and (text := text.lstrip("\n")):
            self._phase = "text"
            self.text.append(text)

    def _find_lone_end(self, pieces: list[str]) -> None:
        if END_THINK not in "".join(pieces[-len(END_THINK) :]):
            return
        self._guessed = None
        thought, _, text = "".join(pieces).partition(END_THINK)
        # A reply may also talk about the tag: in code, in quotes, or in the middle of a sentence.
        quoted = thought.count("`") % 2 or thought.endswith(tuple("\"'“‘「"))
        if not (THINK in thought or quoted or (thought.endswith(" ") and thought[-2:-1].isalpha())):
            self._revise(thought, "")
            self._phase, self.was_open = "closing", True
            self._split(text)

    def _revise(self, reasoning: str, text: str) -> None:
        self.reasoning[:], self.text[:], self.revised = [reasoning], [text], True
