"""Exact nearest neighbours. `optserve.solve(sites, kind="neighbors").index` is an `Index`."""

from optserve.neighbors.index import Index, Neighbors

__all__ = ["Index", "Neighbors"]
