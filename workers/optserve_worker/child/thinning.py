"""Which iterates of a run are stored. The run's length is not known in advance."""

import math
from collections.abc import Callable

EVERY_ITERATE_UP_TO = 500
LEAST_GROWTH = 1.05
LONGEST_RUN = 1_000_000

# An iterate of up to the first size is stored whatever that costs. Larger ones share the second, and the
# third for each second of solving: 1 or 2% of what a database takes in that time.
SMALL_BYTES, FREE_BYTES, BYTES_PER_SECOND = 2**14, 2**18, 2**20


class Thinning:
    """Keeps every iterate at first, and then spaces them geometrically, within a budget of bytes.

    The first stage may take half of the budget. The spacing then stretches the other half over a
    million iterations. Iteration 0 is kept whatever its size.
    """

    def __init__(self, budget: int, iterate_bytes: int, first: int = 0) -> None:
        """A resumed run begins at a later iteration, `first`, with part of the budget spent."""
        self._room = max(1, budget // iterate_bytes)
        self._dense = max(1, min(EVERY_ITERATE_UP_TO, self._room // 2))
        spaced = max(1, self._room - self._dense)
        self._growth = max(LEAST_GROWTH, (LONGEST_RUN / self._dense) ** (1 / spaced))
        self._next = 0
        while self._next < first and self._room:
            self.keeps(self._next)

    def wants(self, iteration: int) -> bool:
        return iteration >= self._next and self._room > 0

    def keeps(self, iteration: int) -> bool:
        """Call this at most once for each iteration, in order."""
        if not self.wants(iteration):
            return False
        self._room -= 1
        self._next = iteration + 1 if iteration < self._dense else math.ceil(iteration * self._growth)
        return True


class Pacing:
    """Lets a large iterate be stored only once the solve has run for long enough to afford it."""

    def __init__(self, seconds: float) -> None:
        self._paid_until = seconds - FREE_BYTES / BYTES_PER_SECOND
        self._price = 0.0  # Of the last one that was offered, in seconds of solving.

    def afforded(self, pack: Callable[[], bytes], seconds: float) -> bytes | None:
        """The iterate, if it is to be stored. It is not even packed if one like the last would not be."""
        credit = seconds - self._paid_until
        if self._price > credit:
            return None
        packed = pack()
        self._price = len(packed) / BYTES_PER_SECOND if len(packed) > SMALL_BYTES else 0.0
        if self._price > credit:
            return None
        self._paid_until += self._price
        return packed
