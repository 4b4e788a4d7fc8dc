"""Counts of the work done, which do not depend on the machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from optserve.clock import running


def _zeros() -> dict[str, float]:
    return {
        "passes": 0.0,
        "certificate_passes": 0.0,
        "prox_calls": 0,
        "hessian_products": 0,
        "entries_read": 0,
    }


@dataclass
class Work:
    """A pass reads every row once. What the certificate reads is kept apart from the method's work."""

    counts: dict[str, float] = field(default_factory=_zeros)
    is_certifying: bool = False
    certifying_seconds: float = 0.0

    def read(self, passes: float, entries: float) -> None:
        if self.is_certifying:
            self.counts["certificate_passes"] += passes
        else:
            self.counts["passes"] += passes
            self.counts["entries_read"] += round(entries)

    def read_entries(self, entries: float, whole: float) -> None:
        """Like `read`, for so many entries on all ranks together, out of the `whole` data's."""
        passes, read = (
            ("certificate_passes", "verification_entries")
            if self.is_certifying
            else ("passes", "entries_read")
        )
        self.counts[passes] += entries / max(whole, 1)
        self.counts[read] = self.counts.get(read, 0) + round(entries)

    def prepare(self, entries: float) -> None:
        """What is read once, before a method's loop: for norms, scales and copies."""
        self.counts["preparation_entries"] = self.counts.get("preparation_entries", 0) + round(entries)
        self.counts.setdefault("verification_entries", 0)

    def count(self, name: str, times: int = 1) -> None:
        if not self.is_certifying:
            self.counts[name] += times

    def local(self) -> "Work":
        """For what a rank does by itself."""
        return self

    @contextmanager
    def monitoring(self) -> Iterator[None]:
        """Book as `monitor_passes` what is read to see how a stochastic method's pass turned out."""
        before = self.counts["certificate_passes"]
        with self.certifying():
            yield
        spent, self.counts["certificate_passes"] = self.counts["certificate_passes"] - before, before
        self.counts["monitor_passes"] = self.counts.get("monitor_passes", 0.0) + spent

    def certifying(self) -> "Certifying":
        return Certifying(self)


class Certifying:
    """A block whose work is the certificate's. It may be entered again, and adds up its `seconds`."""

    def __init__(self, work: Work) -> None:
        self._work, self.seconds = work, 0.0

    def __enter__(self) -> None:
        self._work.is_certifying, self._began = True, running()

    def __exit__(self, *_: object) -> None:
        spent = running() - self._began
        self._work.is_certifying = False
        self._work.certifying_seconds += spent
        self.seconds += spent
