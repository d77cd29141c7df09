"""The chat as a LangChain Runnable. It runs the same turn as the page and the HTTP API."""

import asyncio
import atexit
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import get_config_list, get_executor_for_config
from langchain_core.runnables.utils import ConfigurableFieldSpec, gather_with_concurrency

from chatbot.chain.inputs import ChainInput, read_question
from chatbot.chain.reader import TurnReader
from chatbot.options import SessionOptions
from chatbot.records import JsonObject
from chatbot.service import Service
from chatbot.settings import load_settings
from chatbot.tools.tool import from_langchain

T = TypeVar("T")
Configs = RunnableConfig | list[RunnableConfig] | None


def build_chain(model: str | BaseChatModel | None = None, tools: Sequence[Any] | None = None) -> "ChatChain":
    """A chain that remembers by session id and meters every call, set up from the settings.

    `model` is a model's name or any LangChain chat model. `tools` adds LangChain tools and turns tools on.
    """
    name, given = (model, None) if isinstance(model, str) else (None, model)
    settings = load_settings(model=name, tools=True if tools is not None else None)
    return ChatChain(Service(settings, given, [from_langchain(tool) for tool in tools or ()]))


class ChatChain(Runnable[ChainInput, str]):
    """Turns run on a loop of the chain's own, so that any thread or event loop can call it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="chat-chain", daemon=True).start()
        threading.Thread(target=service.load_models, name="load-models", daemon=True).start()
        self._submit(service.start_tidying())
        atexit.register(self._abandon)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        options = (
            ConfigurableFieldSpec(name, field.annotation)
            for name, field in SessionOptions.model_fields.items()
        )
        return [ConfigurableFieldSpec("session_id", str, default="", is_shared=True), *options]

    def invoke(self, input: ChainInput, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        reading = TurnReader(self._service, read_question(input, config, kwargs))
        for _ in self._stream(reading, input, config):
            pass
        return reading.answer

    async def ainvoke(self, input: ChainInput, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        reading = TurnReader(self._service, read_question(input, config, kwargs))
        async for _ in self._astream(reading, input, config):
            pass
        return reading.answer

    def stream(self, input: ChainInput, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[str]:
        return self._stream(TurnReader(self._service, read_question(input, config, kwargs)), input, config)

    def astream(
        self, input: ChainInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[str]:
        return self._astream(TurnReader(self._service, read_question(input, config, kwargs)), input, config)

    def batch(
        self,
        inputs: list[ChainInput],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        """Sessions run side by side, and each takes its inputs in order."""
        configs = get_config_list(config, len(inputs))
        answers: list[Any] = [None] * len(inputs)

        def run(places: list[int]) -> None:
            for place in places:
                with _keeping_error(answers, place, return_exceptions):
                    answers[place] = self.invoke(inputs[place], configs[place], **kwargs)

        with get_executor_for_config(next(iter(configs), None)) as threads:
            list(threads.map(run, _by_session(configs)))
        return answers

    async def abatch(
        self,
        inputs: list[ChainInput],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        configs = get_config_list(config, len(inputs))
        answers: list[Any] = [None] * len(inputs)

        async def run(places: list[int]) -> None:
            for place in places:
                with _keeping_error(answers, place, return_exceptions):
                    answers[place] = await self.ainvoke(inputs[place], configs[place], **kwargs)

        most = configs[0].get("max_concurrency") if configs else None
        await gather_with_concurrency(most, *map(run, _by_session(configs)))
        return answers

    def batch_as_completed(self, inputs: Any, config: Any = None, **kwargs: Any) -> Iterator[tuple[int, Any]]:
        yield from enumerate(self.batch(list(inputs), config, **kwargs))

    async def abatch_as_completed(
        self, inputs: Any, config: Any = None, **kwargs: Any
    ) -> AsyncIterator[tuple[int, Any]]:
        for answered in enumerate(await self.abatch(list(inputs), config, **kwargs)):
            yield answered

    def usage(self, session_id: str) -> list[JsonObject]:
        """The session's ledger: its calls, oldest first."""
        return [call.as_json() for call in self._submit(self._service.ledger(session_id)).result()]

    def close(self) -> None:
        """Settle running turns and close the database."""
        atexit.unregister(self._abandon)
        if self._loop.is_running():
            self._submit(self._service.close()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _stream(self, reading: TurnReader, input: ChainInput, config: RunnableConfig | None) -> Iterator[str]:
        def pieces(_: Iterator[ChainInput]) -> Iterator[str]:
            try:
                while (piece := self._submit(reading.next()).result()) is not None:
                    yield piece
            finally:
                self._submit(reading.close()).result()

        return self._transform_stream_with_config(iter([input]), pieces, config)

    def _astream(
        self, reading: TurnReader, input: ChainInput, config: RunnableConfig | None
    ) -> AsyncIterator[str]:
        async def given() -> AsyncIterator[ChainInput]:
            yield input

        async def pieces(_: AsyncIterator[ChainInput]) -> AsyncIterator[str]:
            try:
                while (piece := await asyncio.wrap_future(self._submit(reading.next()))) is not None:
                    yield piece
            finally:
                await asyncio.wrap_future(self._submit(reading.close()))

        return self._atransform_stream_with_config(given(), pieces, config)

    def _abandon(self) -> None:
        # Worker threads are gone by now, so a turn that still runs is left for the next start to settle.
        if not self._service.info().running_turns:
            with suppress(RuntimeError):
                self.close()

    def _submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        return asyncio.run_coroutine_threadsafe(work, self._loop)


def _by_session(configs: list[RunnableConfig]) -> list[list[int]]:
    places: dict[str, list[int]] = {}
    for place, config in enumerate(configs):
        places.setdefault(str(config.get("configurable", {}).get("session_id")), []).append(place)
    return list(places.values())


@contextmanager
def _keeping_error(answers: list[Any], place: int, keep: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not keep:
            raise
        answers[place] = error
