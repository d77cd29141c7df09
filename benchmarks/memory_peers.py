"""LangChain's own memory, given our encoder, our token count and our budget."""

import time
from functools import cache, lru_cache

from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import convert_to_messages, convert_to_openai_messages
from langchain_core.vectorstores import InMemoryVectorStore

from chatbot.memory import encoder
from tests.support.standin_rules import count

FRAMING = 5  # tokens around a message

tokens = lru_cache(50_000)(lambda text: count(text) + FRAMING)


class _OurEncoder(Embeddings):
    def embed_documents(self, texts):
        return [*map(_vector, texts)]

    def embed_query(self, text):
        return _vector(text)


@cache
def _encoder():
    return encoder.load(lambda _: None)


@cache
def _vector(text):
    return _encoder().encode([text])[0].astype(float).tolist()


class Retriever:
    """A document for each message. The best ones fill the budget."""

    def __init__(self, budget):
        self._budget = budget
        self._store = InMemoryVectorStore(_OurEncoder())

    def add(self, messages):
        self._store.add_texts([message["content"] for message in messages])

    def recall(self, question):
        found, room = [], self._budget
        for document in self._store.as_retriever(search_kwargs={"k": 200}).invoke(question):
            if (room := room - tokens(document.page_content)) < 0:
                break
            found.append(document.page_content)
        return "\n".join(found)


class _SummaryModel(SimpleChatModel):
    summary: str
    seconds: float
    requests: list

    @property
    def _llm_type(self):
        return "stand-in"

    def _call(self, messages, *_, **__):
        self.requests.append(convert_to_openai_messages(messages))
        time.sleep(self.seconds)
        return self.summary


class Summarising:
    """SummarizationMiddleware. By default it reads only the last 4,000 tokens of what it drops."""

    def __init__(self, trigger, keep, summary, seconds=0.0):
        self.model = _SummaryModel(summary=summary, seconds=seconds, requests=[])
        self._middleware = SummarizationMiddleware(
            self.model,
            trigger=("tokens", trigger),
            keep=("tokens", keep),
            token_counter=lambda messages: sum(tokens(message.text) for message in messages),
        )

    def shorten(self, messages):
        """The messages that go to the model in place of these."""
        change = self._middleware.before_model({"messages": convert_to_messages(messages)}, None)
        return convert_to_openai_messages(change["messages"][1:]) if change else messages
