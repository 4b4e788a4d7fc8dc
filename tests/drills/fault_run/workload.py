"""The seeded jobs, each with its answer from an undisturbed solve and its objective in plain NumPy."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from scipy import sparse

import optserve
from tests.core.oracle import Case, generated
from tests.service.examples import npz
from tests.service.stack import Json

LONG_ROWS = 20_000
# Each makes the method's next step depend on more than the iterate: momentum, a table or random numbers.
LONG = [
    ("logistic", {"l2": 1e-7}, {"method": "agd", "standardize": False}, 400),
    ("squared", {"l1": 1e-6}, {"method": "fista", "standardize": False}, 900),
    ("logistic", {"l2": 1e-7}, {"method": "adam"}, 120),
    ("hinge", {"l2": 1e-7}, {"method": "sdca"}, 250),
]
SHORT = [
    ("logistic", "l2", ["auto", "lbfgs", "newton-cg", "saga", "subsampled-newton"]),
    ("squared", "l1", ["auto", "fista", "coordinate-descent"]),
    ("poisson", "l2", ["auto", "trust-region"]),
    ("hinge", "l2", ["auto", "sdca"]),
]


@dataclass(eq=False)
class Data:
    X: np.ndarray
    y: np.ndarray | None = None
    is_sparse: bool = False

    @cached_property
    def file(self) -> bytes:
        if not self.is_sparse:
            return npz(X=self.X) if self.y is None else npz(X=self.X, y=self.y)
        cells = (" ".join(f"{j}:{x!r}" for j, x in enumerate(row, 1) if x) for row in self.X.tolist())
        return "".join(f"{y!r} {row}\n" for y, row in zip(self.y.tolist(), cells, strict=True)).encode()


@dataclass(eq=False)
class Task:
    data: Data
    problem: Json
    solver: Json
    stop: Json = field(default_factory=dict)

    @property
    def is_long(self) -> bool:
        return len(self.data.X) == LONG_ROWS

    @cached_property
    def undisturbed(self) -> optserve.Result:
        X = sparse.csr_array(self.data.X) if self.data.is_sparse else self.data.X
        return optserve.solve(X, self.data.y, **self.problem, **self.solver, **self.stop, threads=1)

    def objective(self, solution: Json) -> float:
        X, kind = self.data.X, self.problem.get("kind")
        if kind == "enclosing_ball":
            return np.linalg.norm(X - solution["center"], axis=1).max()
        if kind == "game":
            return (X @ solution["column_strategy"]).max()
        return Case(X, self.data.y, **self.problem).objective(solution["coefficients"], solution["intercept"])


@dataclass
class Order:
    """One job, as its client sees it."""

    key: str
    task: Task
    uploads: bool = False  # Its own copy of the data, which is then parsed among the faults.
    repeats: bool = False  # The submission, though it was answered.
    cancels: bool = False  # In the middle of the solve.
    ids: set[str] = field(default_factory=set)  # All that it was given.
    seen: Json = field(default_factory=dict)  # The latest reply, and at last the first to show an ending.


def batches(seed: int, jobs: int, count: int) -> list[list[Order]]:
    """The jobs in `count` batches, each of which starts with a long one."""
    rng = random.Random(seed)
    long, short = _long_tasks(seed), _short_tasks(seed, rng)
    found: list[list[Order]] = [[] for _ in range(count)]
    for number in range(jobs):
        if number < count:
            order = Order(f"job-{number}", long[number % len(long)], cancels=number % 9 == 4)
        else:
            order = Order(f"job-{number}", short(), uploads=rng.random() < 0.1, repeats=rng.random() < 0.2)
        found[number % count].append(order)
    return found


@cache
def _long_tasks(seed: int) -> list[Task]:
    """Ill-conditioned and unscaled, so that they are still improving when their iterations run out."""
    tasks = []
    for loss, penalty, solver, iterations in LONG:
        case = generated(seed, LONG_ROWS, 60, loss)
        data = Data(case.X * np.logspace(0, -3, 60), case.y)
        stop = {"tolerance": 0, "max_iterations": iterations}
        tasks.append(Task(data, {"loss": loss, **penalty}, solver | {"seed": seed}, stop))
    return tasks


def _short_tasks(seed: int, rng: random.Random) -> Callable[[], Task]:
    """No two have the same answer, so that one handed to the wrong job is noticed."""
    linear = []
    for loss, penalty, methods in SHORT:
        for density in (1.0, 0.1):
            case = generated(seed, 400, 20, loss, density)
            data = Data(case.X, case.y, is_sparse=density < 1)
            linear += [(data, loss, penalty, method) for method in methods]

    def another() -> Task:
        if rng.random() < 0.05:
            X = np.random.default_rng(rng.getrandbits(32)).standard_normal((30, 8))
            return Task(Data(X), {"kind": rng.choice(["enclosing_ball", "game"])}, {})
        data, loss, penalty, method = rng.choice(linear)
        problem = {"loss": loss, penalty: 10 ** rng.uniform(-2.5, -1.5)}
        return Task(data, problem, {"method": method, "seed": rng.randrange(100)})

    return another
