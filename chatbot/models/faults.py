"""Any fault in a call becomes one catalogue sentence. The provider's own words go only to the log."""

import logging
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any

from chatbot.errors import ModelError

log = logging.getLogger(__name__)

PASSING = {"rate_limited", "server", "unreachable", "stalled", "cut_off"}
TAKEN_ON = {"stalled", "cut_off"}

# Matched in order against an error's code, type and message, lower-cased and without underscores,
# since DashScope spells one code in two ways. They outrank the status: a 429 may be an unpaid bill.
WORDINGS = {
    "moderation": r"datainspectionfailed|contentfilter|contentpolicyviolation",
    "unpaid": r"arrearage|billoverdue|commoditynotpurchased|insufficient (balance|credits)|billinghardlimit",
    "free_tier": r"freetieronly",
    "bad_key": r"invalidapikey",
    "rate_limited": r"limitrequests|limitburstrate|insufficientquota|throttling|ratelimit",
    "too_long": (
        r"range of input length|contextlengthexceeded|maximum (context|model) length|exceedcontextsize"
        r"|exceeds? the (available )?context (size|window)|prompt is too long|prompt sequence length"
    ),
    "unknown_model": r"modelnotfound|model not exist",
    "no_tools": r"does not support tools|enable-auto-tool-choice|tools param requires",
}
STATUSES = {
    401: "bad_key",
    402: "unpaid",
    403: "forbidden",
    404: "unknown_model",
    408: "server",
    413: "too_long",
    429: "rate_limited",
}


class Fault(Exception):
    """A failed call: the catalogue entry, and the provider's words for the log."""

    def __init__(self, entry: str, words: object = "", retry_after: float | None = None) -> None:
        super().__init__(entry)
        self.entry = entry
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
    entry = next((entry for entry, pattern in WORDINGS.items() if re.search(pattern, words)), None)
    if entry is None and status is None:
        entry = "bad_request" if re.search("invalid(parameter|request)", words) else "server"
    by_class = {4: "bad_request", 5: "server"}.get((status or 0) // 100, "not_a_stream")
    return Fault(entry or STATUSES.get(status or 0, by_class), (status, body), _seconds(retry_after))


def _seconds(retry_after: str | None) -> float | None:
    if retry_after and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(retry_after or "").timestamp() - time.time(), 0)
    return None


@dataclass(frozen=True)
class Reporter:
    """What it takes to word one provider's faults."""

    key: str = field(default="", repr=False)
    current_model: str | None = None  # set for DashScope, where the catalogue can name one

    def report(self, error: BaseException, model: str, seconds: float | None, answered: bool) -> ModelError:
        fault = error if isinstance(error, Fault) else Fault("failed", f"{type(error).__name__}: {error}")
        entry, words = fault.entry, str(fault.words)
        if self.key:
            words = words.replace(self.key, "[key]")
        if not self.current_model:
            # DashScope means its token rate by this code; OpenAI means that the credit is spent.
            entry = "unpaid" if entry == "rate_limited" and "insufficient_quota" in words else entry
        if entry == "unknown_model" and self.current_model in (None, model):
            entry = "not_found"
        log.warning("A call to %s failed (%s): %r", model, entry, words[:1000])
        values: dict[str, Any] = {"model": model, "current": self.current_model, "seconds": seconds}
        return ModelError(
            f"models.{entry}",
            passing=entry in PASSING,
            rejected=not answered and entry not in TAKEN_ON,
            retry_after=fault.retry_after,
            **values,
        )
