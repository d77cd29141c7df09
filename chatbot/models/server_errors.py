"""Names a server's error: any fault in a call becomes a ModelError. The server's words go only to the log."""

import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from enum import StrEnum, auto
from typing import Any

from chatbot.errors import ModelError, ModelGoneError, ModerationError, RetryableError, ServerTooLongError

log = logging.getLogger(__name__)


class Cause(StrEnum):
    """Why a call failed. Each has a sentence of the same name in locales/models.toml."""

    BAD_KEY = auto()
    UNPAID = auto()
    FREE_TIER = auto()
    FORBIDDEN = auto()
    MODERATION = auto()
    TOO_LONG = auto()
    UNKNOWN_MODEL = auto()
    NOT_FOUND = auto()
    NO_TOOLS = auto()
    NO_IMAGES = auto()
    BAD_REQUEST = auto()
    NOT_A_STREAM = auto()
    RATE_LIMITED = auto()
    SERVER = auto()
    UNREACHABLE = auto()
    UNTRUSTED = auto()
    STALLED = auto()
    DEADLINE = auto()
    GAVE_UP = auto()
    CUT_OFF = auto()
    FAILED = auto()


RETRYABLE = (Cause.RATE_LIMITED, Cause.SERVER, Cause.UNREACHABLE)  # unless the server had begun
ERROR_TYPES: dict[Cause, type[ModelError]] = {
    Cause.MODERATION: ModerationError,
    Cause.TOO_LONG: ServerTooLongError,
    Cause.UNKNOWN_MODEL: ModelGoneError,
}
# The server had begun, so it may bill. After a silence it may still be at work, so no retry follows.
TAKEN_ON = {Cause.STALLED, Cause.DEADLINE, Cause.GAVE_UP, Cause.CUT_OFF}
AT_WORK_SECONDS = 15  # a server that fails later than this had begun; connecting has less time

# Matched in order against an error's code, type and message, lower-cased and without underscores,
# since DashScope spells one code in two ways. They outrank the status: a 429 may be an unpaid bill.
WORDINGS = {
    Cause.MODERATION: r"datainspectionfailed|content(filter|policyviolation| exists risk)|敏感内容",
    Cause.UNPAID: (
        r"arrearage|billoverdue|commoditynotpurchased|insufficient (balance|credits)|billinghardlimit"
        r"|credit balance is too low|exceededcurrentquota|余额不足"
    ),
    Cause.FREE_TIER: r"freetieronly",
    Cause.BAD_KEY: r"invalidapikey|api ?key ?(not valid|invalid)|incorrect api key",
    Cause.RATE_LIMITED: r"limitrequests|limitburstrate|insufficientquota|throttling|ratelimit",
    Cause.TOO_LONG: (
        r"range of input length|contextlengthexceeded|exceedcontextsize|prompt sequence length"
        r"|maximum (context|model|input|prompt) (length|limit)|context (window|size|length).{0,20}exceed"
        r"|(exceeds?|(longer|greater) than) (the )?(available |model's )?context (size|window|length|limit)"
        r"|longer than the model's context|less than (or equal to )?maxseqlen|exceed max message tokens"
        r"|(prompt|input|conversation|messages?|string) (is |are |was )?too long|context overflow"
        r"|exceed(s|ed)? (the maximum number of tokens|the configured limit|(the )?model('s)? token limit)"
        r"|tokens \+ `?maxnewtokens`? must be|current length is \d+ while limit|context length of only"
        r"|too many (input|prompt) tokens|reduce the length of the (messages|prompt)|prompt exceeds max"
        r"|(prompt|输入|上下文).{0,8}(超长|过长|超过|超出)"
    ),
    Cause.UNKNOWN_MODEL: (
        r"model(notfound| not exist|decommissioned|deprecated)|deploymentnotfound|模型不存在"
        r"|(unknown|invalid|no such|not a valid) model|\bmodels?\b\S* (\S+ )?(has been |is |was )?"
        r"(not found|does not exist|deprecated|decommissioned|retired|discontinued|no longer available)"
    ),
    Cause.NO_TOOLS: (
        r"does not support (tools|function call)|enable-auto-tool-choice|tools param requires"
        r"|support tool use|(tools|(tool|function) calling).{0,30} (is|are) not supported"
    ),
    Cause.NO_IMAGES: (
        r"(image input|imageurl) is (not|only) supported|support (image|multimodal|vision)|not a multimodal"
        r"|unknown variant .imageurl"
    ),
}
# Where each of the too-long wordings names the window.
WINDOW = re.compile(
    r"(?:nctx\W+|should be \[1, ?|available context size \(|context length (?:\(|of (?:only )?|is (?:only )?)"
    r"|maximum (?:model|input|prompt) length (?:is|of) |tokens allowed \(?|token limit: ?|limit (?:of|is) "
    r"|context limit: \d+ \+ \d+ > |maxseqlen \(|max size: (?=\d+ tokens)"
    r"|context (?:window|size|limit) (?:is|of) |must be <= ?)(\d[\d,]{2,10})"
    r"|(\d[\d,]{2,10}) maximum"
)
QUOTED = ("input", "body", "request", "flagged_input", "failed_generation")
STATUSES = {
    401: Cause.BAD_KEY,
    402: Cause.UNPAID,
    403: Cause.FORBIDDEN,
    404: Cause.UNKNOWN_MODEL,
    408: Cause.SERVER,
    410: Cause.UNKNOWN_MODEL,
    413: Cause.TOO_LONG,
    429: Cause.RATE_LIMITED,
    504: Cause.GAVE_UP,
    524: Cause.GAVE_UP,
}


class Fault(Exception):
    """A failed call: its cause, and the provider's words for the log."""

    def __init__(self, cause: Cause, words: object = "", *, seconds: float | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.words = words
        self.seconds = seconds  # the limit that ran out
        self.is_refusal = False
        self.said = ""  # a refusal's own words, lower-cased
        self.retry_after: float | None = None


def refusal(status: int | None, body: Any, retry_after: str | None = None) -> Fault:
    """The fault that an error body means. It has no status when it came inside a 200 stream."""
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if status is None and isinstance(error, dict) and error.get("code") in range(400, 600):
        status = error["code"]
    said = _words(error)[:4000].lower()
    words = said.replace("_", "")
    cause = next((cause for cause, pattern in WORDINGS.items() if re.search(pattern, words)), None)
    if cause is None and status is None:
        cause = Cause.BAD_REQUEST if re.search("invalid(parameter|request)", words) else Cause.SERVER
    if cause is None and status == 404 and "model" not in words:
        cause = Cause.NOT_FOUND  # the address, more likely than the model
    by_class = {4: Cause.BAD_REQUEST, 5: Cause.SERVER}.get((status or 0) // 100, Cause.NOT_A_STREAM)
    fault = Fault(cause or STATUSES.get(status or 0, by_class), (status, body))
    fault.is_refusal, fault.said, fault.retry_after = True, said, _seconds(retry_after)
    return fault


def _words(error: Any, depth: int = 0) -> str:
    """All that an error says, without the request that a validator may quote in it."""
    if isinstance(error, dict) and depth < 8:
        parts = [
            f"n_ctx={value}" if name == "n_ctx" else value
            for name, value in error.items()
            if name not in QUOTED
        ]
        return _words(parts, depth)
    if isinstance(error, list) and depth < 8:
        return " ".join(_words(part, depth + 1) for part in error[:50])
    return str(error) if isinstance(error, str | int) else ""


def _window(said: str) -> int | None:
    found = WINDOW.search(said.replace("_", ""))
    return int((found[1] or found[2]).replace(",", "")) if found else None


def _seconds(retry_after: str | None) -> float | None:
    if retry_after and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(retry_after or "").timestamp() - time.time(), 0)
    return None


@dataclass(frozen=True)
class ErrorReporter:
    """What it takes to word one provider's faults."""

    key: str = field(default="", repr=False)
    current_model: str | None = None  # set for DashScope, where the catalogue can name one

    def report(self, error: BaseException, model: str, answered: bool) -> ModelError:
        fault = error if isinstance(error, Fault) else Fault(Cause.FAILED, f"{type(error).__name__}: {error}")
        cause, words = fault.cause, str(fault.words)
        if self.key:
            words = words.replace(self.key, "[key]")
        if not self.current_model:
            # DashScope means its token rate by this code; OpenAI means that the credit is spent.
            cause = Cause.UNPAID if cause == Cause.RATE_LIMITED and "insufficient_quota" in words else cause
        log.warning("A call to %s failed (%s): %r", model, cause, words[:1000])
        no_advice = cause == Cause.UNKNOWN_MODEL and self.current_model in (None, model)
        values: dict[str, Any] = {"model": model, "current": self.current_model, "seconds": fault.seconds}
        rejected = not answered and cause not in TAKEN_ON
        kind = RetryableError if rejected and cause in RETRYABLE else ERROR_TYPES.get(cause, ModelError)
        reported = kind(
            f"models.{Cause.NOT_FOUND if no_advice else cause}",
            rejected=rejected,
            retry_after=fault.retry_after,
            **values,
        )
        if isinstance(reported, ServerTooLongError):
            reported.window = _window(fault.said)
        return reported
