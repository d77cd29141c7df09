"""How often something may be asked of this process. A burst is allowed, and refills evenly."""

import math
import time
from collections.abc import Mapping

from cachetools import LRUCache

REMEMBERED = 20_000


class Rate:
    def __init__(self, seconds: float) -> None:
        """`seconds`: how long a whole burst takes to refill."""
        self._seconds = seconds
        self._full_at: LRUCache[str, float] = LRUCache(REMEMBERED)

    def take(self, bursts: Mapping[str, int]) -> int:
        """Count one against every key. If one has none left, count nothing and give the seconds to wait."""
        now = time.monotonic()
        after = {key: max(self._full_at.get(key, now), now) + self._seconds / n for key, n in bursts.items()}
        wait = max(after.values()) - now - self._seconds
        if wait > 1e-6:
            return math.ceil(wait)
        self._full_at.update(after)
        return 0

    def give_back(self, bursts: Mapping[str, int]) -> None:
        for key, burst in bursts.items():
            if key in self._full_at:
                self._full_at[key] -= self._seconds / burst
