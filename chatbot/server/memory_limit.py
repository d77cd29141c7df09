"""Counts the bytes that requests and their answers hold, for each party and in all."""

from collections import Counter
from collections.abc import Callable

from chatbot.errors import ChatError, OverloadError
from chatbot.people.caller import Caller

MB = 1_000_000
SMALL_BYTES = MB  # a hold up to this size, such as a chat's, may use the part that larger ones must leave
LARGE_PART = 0.9
PARTY_PART = 0.75


class MemoryLimit:
    """Belongs to the event loop."""

    def __init__(
        self, megabytes: int, public: Callable[[], bool], on_refusal: Callable[[str, ChatError], None]
    ) -> None:
        self._on_refusal = on_refusal
        self._total = megabytes * MB
        self._public = public
        self.held: Counter[str] = Counter()
        self.held_in_all = 0
        self._outsized: MemoryClaim | None = None
        # Drops something that can be done without, this party's or (None) anyone's. False if nothing is left.
        self.reclaim: Callable[[str | None], bool] = lambda _: False

    def take(self, claim: "MemoryClaim", size: int) -> None:
        wanted, public = claim.size + size, self._public()
        total = self._total * (1 if wanted <= SMALL_BYTES else LARGE_PART)
        share = total * (PARTY_PART if public else 1)
        if wanted > share and public:
            raise self.refusal(claim, "door.too_large", megabytes=round(share / MB))
        if wanted > share:
            # The owner's own large chat is served beside everything else, but one at a time.
            self._make_room(claim, None, lambda: claim is self._outsized or self._outside() <= SMALL_BYTES)
            self._outsized = claim
        else:
            self._make_room(
                claim, claim.party, lambda: self.held[claim.party] + size <= share + self._outside()
            )
            self._make_room(claim, None, lambda: self.held_in_all + size <= total + self._outside())
        self.change(claim, size)

    def refusal(self, claim: "MemoryClaim", key: str, **values: object) -> OverloadError:
        """Logged here, since its sentence leaves by many ways."""
        error = OverloadError(key, **values)
        self._on_refusal(claim.caller.visitor_id, error)
        return error

    def change(self, claim: "MemoryClaim", size: int) -> None:
        claim.size += size
        self.held_in_all += size
        self.held[claim.party] += size
        if not self.held[claim.party]:
            del self.held[claim.party]

    def _make_room(self, claim: "MemoryClaim", party: str | None, fits: Callable[[], bool]) -> None:
        while not fits():
            if not self.reclaim(party):
                raise self.refusal(claim, "door.memory_app" if party is None else "door.memory_visitor")

    def _outside(self) -> int:
        return self._outsized.size if self._outsized else 0


class MemoryClaim:
    """What one request or answer has claimed."""

    def __init__(self, memory: MemoryLimit, caller: Caller) -> None:
        self._memory = memory
        self.caller = caller
        self.party = caller.party
        self.size = 0
        self.session_id = ""  # whose text the answer holds, so that it goes when that is deleted
        self.stored = False  # that session existed when it was read

    def grow(self, size: int) -> None:
        """Claim before the memory is used. Raises OverloadError if there is no room."""
        self._memory.take(self, size)

    def shrink(self, size: int) -> None:
        self._memory.change(self, -min(size, self.size))

    def release(self) -> None:
        self.shrink(self.size)

    def handed_on(self, size: int) -> "MemoryClaim":
        """This much of the claim, for something that outlives its request."""
        heir = MemoryClaim(self._memory, self.caller)
        heir.size, self.size = size, self.size - size
        return heir
