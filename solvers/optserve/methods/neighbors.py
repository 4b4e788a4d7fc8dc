"""The ways to index sites. Each builds its index in one step, and every index answers exactly."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, State, Stuck
from optserve.neighbors import Index
from optserve.problems.neighbors import Indexing, NeighborTraits
from optserve.settings import setting
from optserve.spec import Traits

MOST_CALLED = 10_000  # Sites, for lists by a function: 50 million calls, and a table of 800 MB.
_LOW = 10.0  # An intrinsic dimension at which cells cost no more than brute force, so no trial is needed.
_WORTHWHILE = 0.75  # Of the time of brute force.


def _named_metric(traits: Traits) -> str | None:
    return "needs coordinates, so the metric cannot be a function" if _by_function(traits) else None


def _few_calls(traits: Traits) -> str | None:
    if _by_function(traits) and traits.shape.rows > MOST_CALLED:
        return f"calls a metric that is a function for every pair of sites, and takes at most {MOST_CALLED:,}"
    return None


def _by_function(traits: Traits) -> bool:
    return isinstance(traits, NeighborTraits) and traits.function


def _most_dimension() -> Any:
    description = (
        "Give up, as `auto` has it do, on data of a higher intrinsic dimension or where it would not pay."
    )
    return setting(None, "number", description)


def _check_dimension(problem: Indexing, most: float | None) -> None:
    if most is not None and (dimension := problem.intrinsic_dimension or 0.0) > most:
        raise Stuck(f"the intrinsic dimension measures {dimension:g}")


@dataclass(frozen=True)
class Indexer(Method[Indexing, State]):
    kinds = ("neighbors",)

    def init(self, problem: Indexing, x: Array, rng: Generator) -> State:
        return State(problem.evaluate(x))

    def step(self, problem: Indexing, state: State, rng: Generator) -> State:
        return State(problem.built(self.build(problem, rng)))

    @abstractmethod
    def build(self, problem: Indexing, rng: Generator) -> Index: ...


@dataclass(frozen=True)
class BruteForce(Indexer):
    """Compares a query with every site: roughly at first, and exactly with those that could be nearest."""

    name = "brute-force"
    pools = ("cpu", "gpu")

    def build(self, problem: Indexing, rng: Generator) -> Index:
        return problem.builder.brute_force()


@dataclass(frozen=True)
class SiteLists(Indexer):
    """Walks from site to nearer site along their lists, and proves its answer by the triangle inequality.

    After Clarkson, 1999, whose structure can answer wrongly. Here a second list of each site's 64 nearest
    proves the answer, and a query that it cannot prove is searched again in full.
    """

    name = "site-lists"
    needs = (_few_calls,)

    estimates: bool = setting(
        True,
        "boolean",
        "Skip sites that a few sampled coordinates show to be farther. For Euclidean and angular "
        "distances, above 128 columns.",
    )
    most_dimension: float | None = _most_dimension()

    def build(self, problem: Indexing, rng: Generator) -> Index:
        _check_dimension(problem, self.most_dimension)
        return problem.builder.site_lists(rng, estimates=self.estimates)


@dataclass(frozen=True)
class ProjectedCells(Indexer):
    """Rules out most sites by distances in a few principal coordinates, which are never above the true ones.

    Sites are in the cells of a k-d tree, each with a box. A query skips the boxes beyond its reach.
    """

    name = "projected-cells"
    needs = (_named_metric,)

    most_dimension: float | None = _most_dimension()

    def build(self, problem: Indexing, rng: Generator) -> Index:
        _check_dimension(problem, self.most_dimension)
        projection = problem.builder.projection(rng)
        doubtful = self.most_dimension is not None and (problem.intrinsic_dimension or 0.0) > _LOW
        if doubtful and projection.share > _WORTHWHILE:
            raise Stuck(f"trial queries did {projection.share:.0%} of the work of brute force")
        return problem.builder.projected_cells(projection)
