"""The calls that write one summary."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from chatbot.billing.meter import ModelRequest
from chatbot.errors import ChatError, ServerTooLongError
from chatbot.memory.history import size_of
from chatbot.memory.planner import PreparedRequest
from chatbot.memory.summary import Transcript, continuing_prompt, summary_size, summary_words
from chatbot.models.call import CallOutput
from chatbot.records import Message, PromptInput
from chatbot.store.database import Database

SHRINKS = 3  # times that a piece is made smaller when the server finds it too long
THINKING_TOKENS = 8_000  # for a model that thinks although it was asked not to


class _RanOutThinking(Exception):
    pass


class Summariser:
    """After a fault, `summary` and `reaches` still hold the pieces that were paid for."""

    def __init__(
        self,
        database: Database,
        call: Callable[[ModelRequest], Awaitable[CallOutput]],
        request: PreparedRequest,
    ) -> None:
        self.summary = ""
        self.reaches: Message | None = None  # the last message that it has read whole
        self._database = database
        self._call = call
        self._request = request
        history, config = request.history, request.config
        self._config = replace(
            config, thinking_budget=0, temperature=None, reply_tokens=config.summary_tokens
        )
        self._thinks = False
        if any(call.reasoning_tokens and call.model == config.model for call in history.calls):
            self._allow_thinking()

    @property
    def limit(self) -> int:
        """Of one request. It leaves room for what the server adds, and for a vocabulary that counts low."""
        prompt = self._request.prompt
        limit = self._config.limit - max(0, prompt.tokens - prompt.counted)
        return limit - (0 if self._config.exact else limit // 10)

    async def continue_chat(self, cut: Message, previous: str) -> bool:
        """Ask as the chat's next message, so that the server has the rest cached. False if it cannot."""
        history = self._request.history
        prompt = await self._database.run(continuing_prompt, history, self._config, cut)
        while prompt and prompt.counted <= self.limit:
            replaced = size_of(m for m in history.messages if m.position <= cut.position)
            try:
                self.summary = await self._ask(
                    prompt.input, prompt.counted, previous, replaced, with_tools=True
                )
            except _RanOutThinking:
                continue
            except ServerTooLongError as error:
                self._shrink(error, prompt.counted)
                return False
            self.reaches = cut
            return True
        return False

    async def read(
        self, messages: Sequence[Message], cut: Message, previous: str, older: bool = False
    ) -> None:
        """Send a transcript, in as many pieces as it takes. `older` is than what `previous` tells of."""
        words = summary_words(self._config)
        transcript = await self._database.run(Transcript, messages, self._config.counter, words, older)
        shrinks = replaced = 0
        summary = previous
        while transcript:
            piece = await self._database.run(transcript.next_request, summary, self.limit)
            if piece is None:
                raise ChatError("service.summary_no_room")
            try:
                summary = await self._ask(piece.prompt, piece.tokens, previous, replaced + piece.covers)
            except _RanOutThinking:
                continue
            except ServerTooLongError as error:
                if (shrinks := shrinks + 1) > SHRINKS:
                    raise
                self._shrink(error, piece.tokens)
                continue
            replaced += piece.covers
            transcript.advance(piece)
            if piece.reaches:
                self.summary, self.reaches = summary, piece.reaches if transcript else cut

    async def _ask(
        self, prompt: PromptInput, tokens: int, previous: str, replaced: int, with_tools: bool = False
    ) -> str:
        request, counter = self._request, self._config.counter
        config = self._config if with_tools else replace(self._config, tools_on=False, server_schemas=())
        # A summary must not use up the budget that the waiting question needs for its answer.
        spare = request.prompt.tokens + config.summary_tokens if request.history.asking else 0
        choice = "none" if config.tools else None
        output = await self._call(
            ModelRequest("summary", config, prompt, tokens, tokens, spare=spare, tool_choice=choice)
        )
        summary = output.content.strip()
        if output.finish == "length" and output.thought and not self._thinks:
            self._allow_thinking()
            raise _RanOutThinking
        if not summary:
            raise ChatError("service.summary_empty")
        if output.finish == "length":
            raise ChatError("service.summary_cut")
        size, before = await self._database.run(
            lambda: [summary_size(s, counter) for s in (summary, previous)]
        )
        if size >= before + replaced:
            raise ChatError("service.summary_longer")
        return summary

    def _allow_thinking(self) -> None:
        config = self._config
        most = min(config.reply_tokens + THINKING_TOKENS, config.window // 2)
        # A limit above the chat's own might be one that the model refuses.
        own = self._request.config.reply_tokens + self._request.config.thinking_budget
        self._config = replace(config, reply_tokens=min(most, max(own, 4 * config.reply_tokens)))
        self._thinks = True

    def _shrink(self, error: ServerTooLongError, refused: int) -> None:
        reply = min(
            self._config.reply_tokens, (error.window or self._config.window) // (2 if self._thinks else 8)
        )
        limit = min(refused * 9 // 10, error.window - reply) if error.window else refused // 2
        self._config = replace(self._config, reply_tokens=reply, window=limit + reply)
