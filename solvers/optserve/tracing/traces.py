"""One problem's minimisers along a list of penalties, each started from the one before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optserve import catalog, spec
from optserve.arrays import Array, frozen, optional
from optserve.auto import Auto
from optserve.devices import DEVICES
from optserve.driver import Driver
from optserve.errors import InputError
from optserve.features import Features
from optserve.losses.base import Loss
from optserve.matrices.column_copies import ColumnCopy
from optserve.methods.base import Solver
from optserve.methods.parts.stored_rows import Rows
from optserve.models.linear import LinearModel
from optserve.problems import rounding
from optserve.problems.bounds import Scales, Strengths
from optserve.problems.linear import LinearProblem
from optserve.problems.softmax import SoftmaxProblem
from optserve.results import Result
from optserve.spec import Names, Shape, Stop
from optserve.tracing import kernels
from optserve.tracing.crew import Crew

Penalised = LinearProblem | SoftmaxProblem

_MOST_COPIED = 2**28  # Entries, over all the threads: the kernel reads a copy of the data by columns.
_MOST_BUILT = 1200
_MOST_REBUILT = 150  # On wide data, a factor that changes soon costs more than sweeps.
_MOST_FAILURES = 4
_ROOM = 2**22  # For the coefficients of one call of the kernel.


@dataclass(frozen=True)
class Fitter:
    """How every fit of a path or a batch is made."""

    model: LinearModel
    method: Solver
    stop: Stop
    seed: int
    crew: Crew

    @classmethod
    def of(cls, keywords: Mapping[str, Any], crew: Crew, also: Sequence[str]) -> Self:
        """From the keywords of `solve` that concern each fit. `also` has the caller's, to suggest."""
        rest = dict(keywords)
        general = {"kind": "linear", "method": "auto", "seed": 0, "tolerance": None, "max_iterations": None}
        kind, method, seed, tolerance, most = (rest.pop(name, default) for name, default in general.items())
        if spec.choice("kind", kind, catalog.kinds()) != "linear":
            raise InputError(f"only the kind linear can be fitted so, not {kind}", field="kind")
        if spec.choice("device", rest.pop("device", "cpu"), DEVICES) != "cpu":
            raise InputError(
                "paths and batches run on the CPU; remove device, or call solve for each fit",
                field="device",
            )
        own = {name: rest.pop(name) for name in LinearModel.keywords() if name in rest}
        for name in rest if isinstance(method, str) else ():
            if not any(name in other.keywords() for other in catalog.methods().values()):
                known = [
                    *general,
                    *LinearModel.keywords(),
                    "weights",
                    "offset",
                    "max_seconds",
                    "threads",
                    *also,
                ]
                raise InputError(spec.unknown_field(name, known), field=name)
        chosen = catalog.configure(method, rest)
        stop = Stop(chosen.default_tolerance if tolerance is None else tolerance, None, most)
        return cls(LinearModel.of(own), chosen, stop, spec.whole("seed", seed), crew)

    def taking(self, loss: Loss, names: Names | None, width: int) -> Self:
        """With the loss that the target turned out to need, and values by name set out as lists."""
        model = self.model.on(Features.of(names.features if names else None, width))
        return replace(self, model=replace(model, loss=loss, standard_errors=False))

    def drive(self, problem: Penalised, start: Array | None = None) -> tuple[Result, Array]:
        """What `solve` would give for a problem that is already built, and its variables."""
        matrix, penalty = problem.design.matrix, problem.penalty
        shape = Shape(len(matrix), matrix.width, round(len(matrix) * matrix.row_length), problem.classes)
        traits = replace(self.model, l2=penalty.l2, l1=penalty.l1).traits(shape)
        plan, stop = catalog.plan(self.method, traits), self.stop
        driver = Driver(problem, plan, stop, seed=self.seed, cancelled=self.crew.stopped, keep_metrics=False)
        return driver.run(start=start), driver.now.best.x

    def job(self, most_built: int) -> kernels.Job | None:
        """None if the kernel cannot stand in for what was asked."""
        loss: Loss = self.model.loss
        free_hand = isinstance(self.method, Auto) and self.stop.max_iterations is None
        if not (free_hand and loss.convex and loss.smooth and loss.target != "classes"):
            return None
        return kernels.Job(
            loss.loop(),
            loss.slack_loop(),
            loss.quadratic,
            int(self.model.intercept),
            self.stop.tolerance,
            most_built,
            self.crew.stop,
        )


@dataclass(frozen=True)
class Trace:
    """Some consecutive points. A row of `coefficients` holds those of every class, class by class."""

    coefficients: sparse.csr_array
    intercepts: Array  # A column for each class.
    objectives: Array
    lower_bounds: Array
    gaps: Array
    iterations: NDArray[np.int64]
    passes: Array
    outcomes: NDArray[np.object_]

    def __len__(self) -> int:
        return len(self.gaps)

    def __getitem__(self, points: slice) -> Self:
        return type(self)(*(getattr(self, item.name)[points] for item in fields(self)))

    @classmethod
    def of(cls, result: Result, passes: float) -> Self:
        bound, gap = (np.nan if value is None else value for value in (result.lower_bound, result.gap))
        return cls(
            sparse.csr_array(result.coefficients.reshape(1, -1)),
            np.reshape(result.intercept, (1, -1)),
            np.array([result.objective]),
            np.array([bound]),
            np.array([gap]),
            np.array([result.iterations]),
            np.array([passes]),
            np.array([result.outcome], object),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self | None:
        if len(parts) <= 1:
            return parts[0] if parts else None
        others = (np.concatenate([getattr(part, item.name) for part in parts]) for item in fields(cls)[1:])
        return cls(sparse.vstack([part.coefficients for part in parts], format="csr"), *others)

    def solution(self, point: int) -> dict[str, Any]:
        coefficients, intercepts = self.coefficients[[point]].toarray()[0], self.intercepts[point]
        if len(intercepts) == 1:
            return {"coefficients": coefficients, "intercept": float(intercepts[0])}
        return {"coefficients": coefficients.reshape(len(intercepts), -1), "intercept": intercepts}


@dataclass
class Tracer:
    """Makes one trace. Other threads may ask how far it has come."""

    fitter: Fitter
    l2s: Array
    l1s: Array
    sharing: int  # The tracers that run at once.
    parts: list[Trace] = field(default_factory=list)
    _in_kernel: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, np.int64))

    def done(self) -> int:
        return min(sum(map(len, self.parts)) + int(self._in_kernel[0]), len(self.l1s))

    def extend(self, problem: Penalised) -> None:
        """Add the points that are still missing, unless told to stop."""
        fitter, count, failures = self.fitter, len(self.l1s), 0
        last = self.parts[-1].solution(-1) if self.parts else None
        x = problem.start() if last is None else problem.variables(last)
        compiled = _Compiled.of(problem, fitter, self.l2s, self.l1s, self.sharing)
        # Only the driver looks into whether there is a minimum. That is alike at all penalties but zero.
        doubtful = compiled and compiled.problem.penalised(self.l2s[0], self.l1s[0]).may_be_unattained
        end = count - (self.l1s[-1] == 0 < self.l1s[0] or self.l2s[-1] == 0 < self.l2s[0])
        while (k := self.done()) < count and not fitter.crew.stopped():
            settled = not doubtful or (k > 0 and self.parts[-1].outcomes[-1] == "optimal")
            if compiled and settled and k < end and failures < _MOST_FAILURES:
                part, x = compiled.follow(self.l2s[k:end], self.l1s[k:end], x, self._in_kernel)
                self._in_kernel[0] = 0
                self.parts += [part] if len(part) else []
                if len(part):
                    continue
                failures += 1
            before = _passes(problem)
            result, x = fitter.drive(problem.penalised(self.l2s[k], self.l1s[k]), x)
            if result.outcome != "cancelled":
                self.parts.append(Trace.of(result, _passes(problem) - before))


def _passes(problem: Penalised) -> float:
    return problem.work.counts["passes"] + problem.work.counts["certificate_passes"]


class _Compiled:
    """A linear problem as the kernel takes it, whose intercept goes with the columns as they are stored."""

    @classmethod
    def of(cls, problem: Penalised, fitter: Fitter, l2s: Array, l1s: Array, sharing: int) -> Self | None:
        matrix = problem.design.matrix
        is_elastic = l2s[0] != l2s[-1] and l1s.any()  # Each l2 needs a factor of its own.
        is_brief = is_elastic or (matrix.row_length < matrix.width and not problem.quadratic)
        most = _MOST_REBUILT if is_brief and matrix.width > len(matrix) else _MOST_BUILT
        job, entries = fitter.job(most), len(matrix) * matrix.row_length
        # With no l1 every variable is in play, and on so many the driver has better methods than sweeps.
        if (
            job is None
            or not 0 < entries * sharing <= _MOST_COPIED
            or (problem.size > most and not l1s.any())
        ):
            return None
        assert isinstance(problem, LinearProblem)
        return cls(problem, job)

    def __init__(self, problem: LinearProblem, job: kernels.Job) -> None:
        self.problem, self.job = problem, job
        design, targets, count = problem.design, problem.targets, len(problem.design)
        columns, copy = design.columns, ColumnCopy(design.matrix, design.width + design.intercept)
        copy.extend(np.arange(design.width, dtype=np.uint32))
        if design.intercept:
            copy.add_ones()
        shares = (np.ones(count) if targets.weights is None else targets.weights) / problem.total_weight
        self.rows = Rows(copy.store, frozen(targets.y), frozen(shares), optional(targets.offset))
        vectors = (problem.column_noise, columns.stored, columns.first_lift, columns.levels)
        self.scales = Scales(*vectors, problem.typical_entries(), rounding.sum_error(count))
        unit, wide = problem.penalised(1.0, 1.0), np.full(problem.size, np.inf)
        sides = (problem.box.lower, problem.box.upper) if problem.box else (-wide, wide)
        self.unit = Strengths(unit.ridge, unit.thresholds, *sides)

    def follow(self, l2s: Array, l1s: Array, start: Array, done: NDArray[np.int64]) -> tuple[Trace, Array]:
        """The points up to the first that it cannot prove, and the variables at the last of them."""
        problem, design, x = self.problem, self.problem.design, start.copy()
        if design.intercept:
            x[-1] = design.constant(start)
        room = min(len(l1s) * len(x), max(len(x), _ROOM))
        ends, variables, values = np.zeros(len(l1s) + 1, np.int64), np.empty(room, np.uint32), np.empty(room)
        trail = kernels.Trail(np.empty((len(l1s), 4)), ends, variables, values, done, np.empty(0))
        kernels.follow(self.rows, self.job, self.scales, self.unit, l2s, l1s, x, trail)
        count = int(done[0])
        kept = (values[: ends[count]], variables[: ends[count]].astype(np.int64), ends[: count + 1])
        table = sparse.csr_array(kept, shape=(count, len(x)))
        coefficients = table[:, : design.width]
        intercepts = np.zeros(count)
        if design.intercept:
            intercepts = table @ np.append(-design.matrix.shift, 1.0) + problem.presentation.origin
        objectives, bounds, steps, entries = trail.figures[:count].T
        part = Trace(
            coefficients,
            intercepts[:, None],
            objectives + problem.baseline,
            bounds + problem.baseline,
            (objectives - bounds) / np.maximum(objectives, problem.scale(0.0)),
            steps.astype(np.int64),
            entries / float(self.rows.store[0][-1]),
            np.full(count, "optimal", object),
        )
        return part, problem.variables(part.solution(-1)) if count else start
