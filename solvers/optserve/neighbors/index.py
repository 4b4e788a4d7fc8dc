"""An index of sites: its queries, and its stored form."""

import json
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optserve import spec
from optserve import threads as threading
from optserve.arrays import Array, frozen
from optserve.errors import InputError
from optserve.matrices import numbers
from optserve.neighbors import metrics, walking
from optserve.neighbors.cells import Cells
from optserve.neighbors.distances import Positions, Search, new_search, offer, sort_heaps
from optserve.neighbors.frames import Frame
from optserve.neighbors.walking import Lists, Sketch

FORMAT_VERSION = 1
_MANIFEST = "index.json"


@dataclass(frozen=True)
class Neighbors:
    """A row for each point, nearest first. Of sites at one distance, the lower index comes first."""

    indices: Positions
    distances: Array
    # Exact `distances` computed; `entries_read` for those and for every bound and estimate; and the
    # `full_scans`, which are the points that were compared with every site.
    counters: dict[str, int]


@dataclass(frozen=True, repr=False, eq=False)
class Index:
    """It holds its own copy of the sites, and never changes, so threads may share it."""

    device: ClassVar[str] = "cpu"  # Where queries run.

    points: NDArray[Any]
    metric: metrics.Metric
    cells: Cells | None = None  # None for a metric that is a function.
    lists: Lists | None = None
    estimates: bool = False  # Whether walks estimate distances before they compute them.

    @property
    def structure(self) -> str:
        if self.lists:
            return "site-lists"
        return "projected-cells" if self.cells and self.cells.low.size else "brute-force"

    def __repr__(self) -> str:
        return (
            f"<{self.structure} index of {len(self.points):,} sites in {self.points.shape[1]:,} dimensions>"
        )

    def query(self, points: Any, k: int = 1, *, threads: int | None = None) -> Neighbors:
        """The k nearest sites to each row of an array or a sparse matrix, exactly."""
        count, width = self.points.shape
        if spec.whole("k", k, least=1) > count:
            raise InputError(
                f"k is {k:,}, but there are only {count:,} sites; ask for at most {count:,}", field="k"
            )
        is_sparse = sparse.issparse(points)
        points = points.tocsr() if is_sparse else numbers(points, "points", "points")
        if points.ndim != 2 or points.shape[1] != width or points.dtype.kind == "c":
            raise InputError(
                f"points must be a list of rows of {width:,} real numbers, like the sites, not "
                f"{points.dtype} of shape {points.shape}; for one point, write [point]",
                field="points",
            )
        queries = metrics.prepared(points, self.metric, "points")
        with threading.limit(threads if threads is None else spec.whole("threads", threads, least=1)):
            found = self.nearest(queries, int(k))
        return Neighbors(found.indices, metrics.reported(found.distances, self.metric), found.counters)

    def nearest(self, queries: NDArray[Any], k: int) -> Neighbors:
        """Like `query`, for points that are prepared as the sites are."""
        indices, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        batch = self.cells.batch(k) if self.cells else 1024

        def part(start: int, stop: int) -> Positions:
            counts = np.zeros(3, np.int64)
            for first in range(start, stop, batch):
                these = slice(first, min(first + batch, stop))
                search, full_scans = self._searched(queries[these].astype(np.float64, copy=False), k)
                sort_heaps(search.nearest)
                distances[these], indices[these] = search.nearest
                counts += (*search.counts, full_scans)
            return counts

        # A user's function runs on the caller's thread. The interpreter's share of a batch is about 1e6.
        work = len(queries) * (self.points.size / 100 + 20_000) / 4 if self.cells else 0
        computed, others, scans = np.sum(threading.split(part, len(queries), work), axis=0).tolist()
        read = computed * self.points.shape[1] + others
        return Neighbors(
            indices, distances, {"distances": computed, "entries_read": read, "full_scans": scans}
        )

    def _searched(self, queries: Array, k: int) -> tuple[Search, int]:
        """The finished search, and how many of its queries met every site."""
        begin = partial(new_search, self.points, absolute=self.metric == "manhattan", k=k)
        search = begin(queries)
        if not self.lists:
            self._scan(search)
            return search, 0 if self.structure == "projected-cells" else len(queries)
        if len(unproven := np.flatnonzero(~self._walk(search, self.lists))):
            self._scan(again := begin(queries[unproven]))
            search.nearest.distances[unproven], search.nearest.indices[unproven] = again.nearest
            search.counts[:] += again.counts
        return search, len(unproven)

    def _scan(self, search: Search) -> None:
        if self.cells:
            return self.cells.search(search)
        assert callable(self.metric)
        for q, query in enumerate(search.queries):
            distances = metrics.called(self.metric, query, self.points)
            farthest_first = distances.argsort(kind="stable")[: search.nearest.indices.shape[1]][::-1]
            search.nearest.distances[q], search.nearest.indices[q] = distances[farthest_first], farthest_first
        search.counts[0] += len(search.queries) * len(self.points)
        return None

    def _walk(self, search: Search, lists: Lists) -> NDArray[np.bool_]:
        """Which queries the lists could prove their answer for."""
        (count, width), proven = self.points.shape, np.zeros(len(search.queries), np.bool_)
        uniforms = np.random.default_rng(0).random(walking.SAMPLES * self.estimates)
        columns, (u, cumulative) = np.empty(len(uniforms), np.int64), np.empty((2, width))
        walk = walking.walk if self.cells else walking.walker(self._call)
        walk(
            search,
            lists,
            Sketch(uniforms, columns, uniforms.copy(), u, cumulative),
            np.zeros(count, np.int64),
            proven,
        )
        return proven

    def _call(self, search: Search, q: int, site: int) -> float:
        assert callable(self.metric)
        (distance,) = metrics.called(self.metric, search.queries[q], [self.points[site]]).tolist()
        search.counts[0] += 1
        offer(search.nearest, q, distance, site)
        return float(distance)

    def save(self, folder: str | Path) -> None:
        """Write a manifest and a .npy file for each array, into a folder that is empty or new."""
        if not self.cells:
            raise InputError("an index whose metric is a function cannot be saved", field="metric")
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # Old files may be mapped, by this very index too, and writing over those would corrupt it.
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; name a new folder", field="folder")
        cells = {name: value for name, value in vars(self.cells).items() if name != "frame"}
        parts: dict[str, Any] = {"points": self.points, "metric": self.metric, "estimates": self.estimates}
        parts |= cells | vars(self.cells.frame) | (self.lists._asdict() if self.lists else {})
        arrays = [name for name, value in parts.items() if isinstance(value, np.ndarray)]
        for name in arrays:
            np.save(folder / f"{name}.npy", parts.pop(name))
        (folder / _MANIFEST).write_text(json.dumps({"version": FORMAT_VERSION, "arrays": arrays, **parts}))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Map a saved index into memory, which reads none of its sites."""
        parts = json.loads(Path(folder, _MANIFEST).read_text())
        if parts["version"] != FORMAT_VERSION:
            raise InputError(f"this index has format {parts['version']}; upgrade optserve to read it")
        parts |= {name: frozen(np.load(Path(folder, f"{name}.npy"), "r")) for name in parts["arrays"]}
        parts["frame"] = Frame(*(parts[field.name] for field in fields(Frame)))
        cells = Cells(*(parts[field.name] for field in fields(Cells)))
        lists = Lists(*(parts[name] for name in Lists._fields)) if "walk" in parts else None
        return cls(parts["points"], parts["metric"], cells, lists, parts["estimates"])
