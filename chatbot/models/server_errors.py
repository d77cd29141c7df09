"""Names a server's error: any fault in a call becomes a ModelError. The server's words go only to the log."""

import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from enum import StrEnum, auto
from typing import Any

from chatbot.errors import ModelError, ModerationError, RetryableError, ServerTooLongError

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
    BAD_REQUEST = auto()
    NOT_A_STREAM = auto()
    RATE_LIMITED = auto()
    SERVER = auto()
    UNREACHABLE = auto()
    STALLED = auto()
    CUT_OFF = auto()
    FAILED = auto()


RETRYABLE = (Cause.RATE_LIMITED, Cause.SERVER, Cause.UNREACHABLE, Cause.STALLED, Cause.CUT_OFF)
ERROR_TYPES: dict[Cause, type[ModelError]] = {
    Cause.MODERATION: ModerationError,
    Cause.TOO_LONG: ServerTooLongError,
    **dict.fromkeys(RETRYABLE, RetryableError),
}
TAKEN_ON = {Cause.STALLED, Cause.CUT_OFF}  # the server had begun, so it may bill

# Matched in order against an error's code, type and message, lower-cased and without underscores,
# since DashScope spells one code in two ways. They outrank the status: a 429 may be an unpaid bill.
WORDINGS = {
    Cause.MODERATION: r"datainspectionfailed|contentfilter|contentpolicyviolation",
    Cause.UNPAID: (
        r"arrearage|billoverdue|commoditynotpurchased|insufficient (balance|credits)|billinghardlimit"
    ),
    Cause.FREE_TIER: r"freetieronly",
    Cause.BAD_KEY: r"invalidapikey",
    Cause.RATE_LIMITED: r"limitrequests|limitburstrate|insufficientquota|throttling|ratelimit",
    Cause.TOO_LONG: (
        r"range of input length|contextlengthexceeded|maximum (context|model) length|exceedcontextsize"
        r"|exceeds? the (available )?context (size|window)|prompt is too long|prompt sequence length"
    ),
    Cause.UNKNOWN_MODEL: r"modelnotfound|model not exist",
    Cause.NO_TOOLS: r"does not support tools|enable-auto-tool-choice|tools param requires",
}
STATUSES = {
    401: Cause.BAD_KEY,
    402: Cause.UNPAID,
    403: Cause.FORBIDDEN,
    404: Cause.UNKNOWN_MODEL,
    408: Cause.SERVER,
    413: Cause.TOO_LONG,
    429: Cause.RATE_LIMITED,
}


class Fault(Exception):
    """A failed call: its cause, and the provider's words for the log."""

    def __init__(self, cause: Cause, words: object = "", retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.words = words
        self.retry_after = retry_after


def refusal(status: int | None, body: Any, retry_after: str | None = None) -> Fault:
    """The fault that an error body means. It has no status when it came inside a 200 stream."""
    error = (body.get("error") or body) if isinstance(body, dict) else body
    said = error
    if isinstance(error, dict):
        said = [error.get(key) for key in ("code", "type", "message", "detail")]
        if status is None and isinstance(error.get("code"), int):
            status = error["code"]
    words = str(said)[:4000].lower().replace("_", "")
    cause = next((cause for cause, pattern in WORDINGS.items() if re.search(pattern, words)), None)
    if cause is None and status is None:
        cause = Cause.BAD_REQUEST if re.search("invalid(parameter|request)", words) else Cause.SERVER
    by_class = {4: Cause.BAD_REQUEST, 5: Cause.SERVER}.get((status or 0) // 100, Cause.NOT_A_STREAM)
    return Fault(cause or STATUSES.get(status or 0, by_class), (status, body), _seconds(retry_after))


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

    def report(self, error: BaseException, model: str, seconds: float | None, answered: bool) -> ModelError:
        fault = error if isinstance(error, Fault) else Fault(Cause.FAILED, f"{type(error).__name__}: {error}")
        cause, words = fault.cause, str(fault.words)
        if self.key:
            words = words.replace(self.key, "[key]")
        if not self.current_model:
            # DashScope means its token rate by this code; OpenAI means that the credit is spent.
            cause = Cause.UNPAID if cause == Cause.RATE_LIMITED and "insufficient_quota" in words else cause
        if cause == Cause.UNKNOWN_MODEL and self.current_model in (None, model):
            cause = Cause.NOT_FOUND
        log.warning("A call to %s failed (%s): %r", model, cause, words[:1000])
        values: dict[str, Any] = {"model": model, "current": self.current_model, "seconds": seconds}
        return ERROR_TYPES.get(cause, ModelError)(
            f"models.{cause}",
            rejected=not answered and cause not in TAKEN_ON,
            retry_after=fault.retry_after,
            **values,
        )
