"""What a hosted model's server puts around messages, by the catalogue's rule. Counts add up per message."""

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from chatbot.records import ChatMessage, JsonObject
from chatbot.tokens.vocabulary import Vocabulary

MARKERS = 3  # <|im_start|>, <|im_end|> and one separator
OPENER = 3  # <|im_start|>, "assistant" and a separator
EMPTY_MESSAGE = MARKERS + 2  # with its role and the newline after that
THINK_BLOCK = 4  # two tags and the newlines around them

Tokens = Annotated[int, Field(ge=0, strict=True)]


class TemplateRule(BaseModel, frozen=True, extra="forbid"):
    """How a server frames a request. Fixed text is held as its token count."""

    form: Literal["chatml", "chatml-xml", "openai"] = "chatml"
    tool_preamble: Tokens = 0  # the instructions around the tool schemas
    thinking_off: Tokens = 0  # added to the reply's opener
    thinking_on: Tokens = 0


class RuleFraming:
    """Takes messages whose content is a string."""

    def __init__(self, vocabulary: Vocabulary, rule: TemplateRule, exact: bool) -> None:
        self.vocabulary = vocabulary
        self.exact = exact
        self.tools_exact = rule.form != "openai"  # OpenAI does not publish its form for them
        self.name: str = rule.form  # all of the rule that a message's count depends on
        self.joins = rule.form != "openai"  # the server merges consecutive messages of one role
        self._rule = rule
        self._schemas = lru_cache(maxsize=64)(vocabulary.count)

    def text(self, text: str) -> int:
        return self.vocabulary.count(text)

    def message(self, message: ChatMessage) -> int:
        role, content = message["role"], message["content"]
        if self._rule.form == "chatml-xml":
            content = content.strip()
        body = self.body(content, message.get("tool_calls"))
        if self._rule.form == "openai":
            name = 1 + self.vocabulary.count(message["name"]) if message.get("name") else 0
            return MARKERS + self.vocabulary.count(role) + name + self.vocabulary.count(body)
        if role == "tool":
            role, body = "user", f"<tool_response>\n{body}\n</tool_response>"
        # Counted together, because newlines that open the content merge with the one after the role.
        return MARKERS + self.vocabulary.count(f"{role}\n{body}")

    def overhead(self, roles: Sequence[str], tools: Sequence[JsonObject], thinking: bool) -> int:
        rule = self._rule
        tokens = OPENER + (rule.thinking_on if thinking else rule.thinking_off)
        if tools:
            tokens += rule.tool_preamble + self._schemas("".join(f"{to_json(tool)}\n" for tool in tools))
            tokens += 0 if roles and roles[0] == "system" else EMPTY_MESSAGE
        if rule.form != "openai":
            # Consecutive results share one message, with a newline between them.
            tokens -= (EMPTY_MESSAGE - 1) * later_results(roles)
        if rule.form == "chatml-xml":
            tokens += THINK_BLOCK * open_rounds(roles)
        return tokens

    def body(self, content: str, tool_calls: Sequence[JsonObject] | None) -> str:
        """An assistant's text and calls, as the model writes them."""
        if not tool_calls:
            return content
        functions = [call.get("function", call) for call in tool_calls]
        if self._rule.form == "chatml-xml":
            calls, gap = map(_xml_call, functions), "\n\n"
        else:
            calls, gap = map(_json_call, functions), "\n"
        written = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)
        return content.rstrip("\n") + gap + written if content else written


def later_results(roles: Sequence[str]) -> int:
    """How many tool results follow another."""
    return sum(pair == ("tool", "tool") for pair in pairwise(roles)) if "tool" in roles else 0


def open_rounds(roles: Sequence[str]) -> int:
    """How many tool rounds follow the last question. Some templates give each a think block."""
    rounds = 0
    for index in range(len(roles) - 1, 0, -1):
        if roles[index] == "user":
            break
        rounds += roles[index] == "tool" and roles[index - 1] == "assistant"
    return rounds


def to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def arguments_of(function: JsonObject) -> dict[str, Any]:
    """A call's arguments as a mapping. What a model left unfinished is kept as text."""
    arguments = function.get("arguments") or {}
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"arguments": arguments}


def _json_call(function: JsonObject) -> str:
    arguments = function.get("arguments") or {}
    written = arguments if isinstance(arguments, str) else to_json(arguments)
    return f'{{"name": "{function.get("name") or ""}", "arguments": {written}}}'


def _xml_call(function: JsonObject) -> str:
    parameters = "".join(
        f"<parameter={name}>\n{to_json(value) if isinstance(value, dict | list) else value}\n</parameter>\n"
        for name, value in arguments_of(function).items()
    )
    return f"<function={function.get('name') or ''}>\n{parameters}</function>"
