"""`auto` for neighbours. Only the data shows its intrinsic dimension, so the first stage may decline."""

from optserve.methods.neighbors import BruteForce, ProjectedCells, SiteLists
from optserve.neighbors.cells import CELL
from optserve.plans import Plan, Stage
from optserve.problems.neighbors import NeighborTraits

_LISTED_SITES = range(200, 3001)  # Lists cost as many calls as a query of brute force for every other site.
_LISTS_DIMENSION = 6.0  # Above it, most queries end in a full scan.
_CELLS_DIMENSION = 50.0


def plan(traits: NeighborTraits) -> Plan:
    sites, plain = traits.shape.rows, Stage(BruteForce())
    if traits.shape.device == "gpu":
        return Plan((plain,), "a GPU compares many queries with every site at once")
    first: SiteLists | ProjectedCells
    if traits.function and sites in _LISTED_SITES:
        first = SiteLists(most_dimension=_LISTS_DIMENSION)
    elif not traits.function and sites > CELL:
        first = ProjectedCells(most_dimension=_CELLS_DIMENSION)
    else:
        return Plan((plain,), f"a structure would not repay its cost on {sites:,} sites")
    reason = f"{first.name} is the first choice up to an intrinsic dimension of {first.most_dimension:g}"
    return Plan((Stage(first), plain), reason)
