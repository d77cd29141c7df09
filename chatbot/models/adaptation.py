"""What a refusal teaches about a server's dialect. No lesson removes the reply limit."""

import re
from collections.abc import Iterator
from typing import Any

from chatbot.models.dialect import LIMIT_FIELDS, Dialect
from chatbot.models.server_errors import Cause, Fault
from chatbot.models.stream_parser import CALL_FIELDS, FUNCTION_FIELDS, PLAIN
from chatbot.records import JsonObject

Lesson = dict[str, Any]  # fields of a Dialect

EFFORTS = ("none", "minimal", "low", "medium", "high")
LEAST_LIMIT = 256  # a smaller number in a refusal is not a model's largest reply

REFUSED = re.compile(
    r"(not|n't|un|only) ?support|not (permitted|allowed|accepted|enabled|a valid)|unrecogni[sz]ed"
    r"|must (be false|alternate|be passed)|不支持"
)
# These words also turn up in a passing fault, which must teach nothing.
UNWANTED = re.compile(
    REFUSED.pattern + r"|unknown|unexpected|extra|additional propert|forbidden|deprecated|cannot find|未知"
)
WANTED = re.compile(r"missing|requir|passed back|must (be|include|contain)|cannot be empty|缺少|必须")
# One visitor's odd value must not switch a field off for all.
OUT_OF_RANGE = re.compile(
    r"range|between|(less|greater|more) than|at (most|least)|too (large|big|high)|exceed|maximum|[<>]=| > "
    r"|范围"
)
ALWAYS_THINKS = re.compile(
    r"restricted to true|must be (set to )?true|mandatory|cannot be disabled|only.*thinking"
)


def lessons(fault: Fault, body: JsonObject, dialect: Dialect) -> Iterator[Lesson]:
    """Changes that may answer this refusal of `body`, likeliest first."""
    # A chat template's objection, or one that a gateway passes on, comes as a fault of the server.
    in_disguise = fault.cause == Cause.SERVER and REFUSED.search(fault.said)
    if in_disguise or fault.cause in (Cause.BAD_REQUEST, Cause.NO_TOOLS):
        for rule in (_limit, _thinking, _handing_back, _optional_fields, _messages):
            yield from rule(fault.said, body, dialect)


def _names(said: str, field: str) -> bool:
    return bool(re.search(rf"(?<![a-z_]){re.escape(field)}(?![a-z_])", said))


def _limit(said: str, body: JsonObject, dialect: Dialect) -> Iterator[Lesson]:
    if not (limit := body.get(dialect.limit_field)):
        return
    (other,) = set(LIMIT_FIELDS) - {dialect.limit_field}
    if OUT_OF_RANGE.search(said):
        if field := re.search(r"max_?(completion_|output_?|new_)?tokens", said):
            numbers = map(int, re.findall(r"(?<![\w.-])\d{1,9}(?![\w-])", said[field.end() :]))
            if below := [number for number in numbers if LEAST_LIMIT <= number < limit and number != 400]:
                yield {"most_output": max(below)}
    elif _names(said, other) or (_names(said, dialect.limit_field) and UNWANTED.search(said)):
        yield {"limit_field": other}


def _thinking(said: str, body: JsonObject, dialect: Dialect) -> Iterator[Lesson]:
    switches = {name: getattr(dialect, name) for name in ("with_tools", "thinking_on", "thinking_off")}
    if "tools" in body and "reasoning_effort" in said:
        by_responses = {"tools_by_responses": True, "with_tools": {}}
        if "tools" in said:
            yield {"with_tools": dialect.with_tools | {"reasoning_effort": "none"}}
            if "responses" in said:
                yield by_responses
            return
        if dialect.with_tools.get("reasoning_effort") == "none" and _names(said, "none"):
            yield by_responses  # tools need an effort that this model does not have
    always = ALWAYS_THINKS.search(said)
    if always and not dialect.thinks and ("think" in said or "reason" in said):
        yield {"thinks": True, "thinking_off": {}}
    if (effort := body.get("reasoning_effort")) in EFFORTS and _names(said, effort):
        # It takes the field but not this value: go to the next that it lists.
        listed = [each for each in EFFORTS[EFFORTS.index(effort) + 1 :] if _names(said, each)]
        for name, fields in switches.items():
            if listed and fields.get("reasoning_effort") == effort:
                yield {name: fields | {"reasoning_effort": listed[0]}, "thinks": True}
    if always or OUT_OF_RANGE.search(said):
        return
    for field in {field for fields in switches.values() for field in fields} & body.keys():
        if _names(said, field) or (_names(said, "thinking") and UNWANTED.search(said)):
            yield {name: _without(fields, field) for name, fields in switches.items()}
    if dialect.budget_field and _names(said, dialect.budget_field) and UNWANTED.search(said):
        yield {"budget_field": None}


def _without(fields: JsonObject, field: str) -> JsonObject:
    return {name: value for name, value in fields.items() if name != field}


def _handing_back(said: str, body: JsonObject, dialect: Dialect) -> Iterator[Lesson]:
    wanted = WANTED.search(said) and not re.search(r"not (permitted|allowed)|extra_forbidden", said)
    if _names(said, "reasoning_content"):
        yield {"reasoning_back": bool(wanted)}
    if wanted and re.search(r"reasoning_(content|details)|signature|extra_content|thinking block", said):
        yield {"earlier_turns_back": True}
    elif UNWANTED.search(said) and any(_names(said, key.lower()) for key in _attached_keys(body)):
        yield {"attached_back": False}


def _attached_keys(body: JsonObject) -> set[str]:
    messages = [message for message in body.get("messages", ()) if "tool_calls" in message]
    calls = [call for message in messages for call in message["tool_calls"]]
    keys = {key for each in (*messages, *calls, *(call["function"] for call in calls)) for key in each}
    return keys - PLAIN - {*CALL_FIELDS, *FUNCTION_FIELDS}


def _optional_fields(said: str, body: JsonObject, dialect: Dialect) -> Iterator[Lesson]:
    about_streams = _names(said, "stream") or _names(said, "streaming")
    wants_streams = re.search(r"only supports? stream|non-stream", said)
    refused = {
        "stream_options": "stream_options" in said or "include_usage" in said,
        "temperature": _names(said, "temperature") and not OUT_OF_RANGE.search(said),
        "tool_choice": _names(said, "tool_choice"),
        "stop": _names(said, "stop") and UNWANTED.search(said),
        "stream": about_streams and REFUSED.search(said) and not wants_streams,
    }
    for field, is_refused in refused.items():
        if is_refused and field in body:
            yield {"omit": dialect.omit | {field}}


def _messages(said: str, body: JsonObject, dialect: Dialect) -> Iterator[Lesson]:
    if re.search(r"must alternate|(successive|consecutive).{0,30}(role|message)", said):
        yield {"alternating": True}
        yield {"system_role": "user"}  # some templates say the same of a system message
    about_role = re.search(r"role|message|instruction|prompt", said)
    if about_role and (_names(said, "system") or _names(said, "developer")) and UNWANTED.search(said):
        # Gemini says "developer instruction" of a system message, and has no such role.
        offered = dialect.system_role == "system" and re.search(
            r"""['"`]developer|use.{0,20}developer""", said
        )
        yield {"system_role": "developer" if offered else "user"}
    elif "only user and assistant" in said or re.search(r"role.*'user'.*'assistant'", said):
        yield {"system_role": "user"}
    if re.search(r"tool.?call.?id.*length of 9", said):
        yield {"short_call_ids": True}
    if re.search(r"(content|assistant).*(empty|too short|at least 1)", said):
        yield {"null_content": True}
    if _names(said, "name") and WANTED.search(said):
        yield {"named_results": True}
