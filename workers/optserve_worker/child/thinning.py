"""Which iterates of a run are stored. The run's length is not known in advance."""

import math

EVERY_ITERATE_UP_TO = 500
LEAST_GROWTH = 1.05
LONGEST_RUN = 1_000_000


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

    def keeps(self, iteration: int) -> bool:
        """Call this once for each iteration, in order."""
        if iteration < self._next or self._room == 0:
            return False
        self._room -= 1
        self._next = iteration + 1 if iteration < self._dense else math.ceil(iteration * self._growth)
        return True
