"""Rough times for a softmax problem, in the units of `optserve.costs`."""

from dataclasses import dataclass

from optserve import costs

_CALL = 100_000  # The interpreter's share of a Gram matrix.


@dataclass(frozen=True)
class Costs:
    rows: int
    length: float
    width: int
    classes: int
    nodes: int = 1  # Times are summed over them.
    device: str = "cpu"

    @property
    def one_pass(self) -> float:
        scalar = costs.one_pass(self.rows, self.length, self.width, self.device)
        if self.device == "gpu":
            reads = 2 + self.classes / (30 if self.length >= self.width else 4)
            return reads * scalar + self.rows * self.classes / 10
        return scalar * (1 + self.classes / 4) + 5 * self.rows * self.classes

    def hessian_row(self, variables: int) -> float:
        if self.device == "gpu":
            return 2 * costs.gram_row(variables, 1, 1, self.device) + 20 * self.classes
        if self.length >= self.width:
            return variables * (6 + variables / 100) + 20 * self.classes
        return (self.length * variables / self.width + self.classes) ** 2 + 2 * self.length * self.classes

    def hessian(self, rows: float, variables: int) -> float:
        """Built and factored, in passes."""
        built = min(rows, self.rows) * self.hessian_row(variables) + self.classes * _CALL
        return (built + self._factor(variables)) / self.one_pass

    def _factor(self, variables: int, device: str = "cpu") -> float:
        return self.nodes * costs.shared_factor(variables, self.nodes, device)

    def block_row(self) -> float:
        return costs.gram_row(self.width + 1, self.length, self.width, self.device)

    def block(self, rows: float) -> float:
        """One class's, built and factored, in passes."""
        built = min(rows, self.rows) * self.block_row() + _CALL
        return (built + self._factor(self.width + 1, self.device)) / self.one_pass

    def margins(self, count: int) -> float:
        """The products of so many margins' rows with each other, factored, in passes."""
        product = self.length / (50 if self.length >= self.width else 2)
        return (min(count, self.rows) ** 2 * product + 10 * count**2 + costs.factor(count)) / self.one_pass
