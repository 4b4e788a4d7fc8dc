"""What a worker has for its jobs."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: int

    def __str__(self) -> str:
        return f"{self.name} with {in_words(self.memory)}"


@dataclass(frozen=True)
class Offer:
    cores: int = 1
    memory: int = 2**62  # Of a worker that does not say, nothing is assumed.
    devices: tuple[Gpu, ...] = ()

    @classmethod
    def from_json(cls, document: dict[str, Any] | None) -> "Offer":
        if document is None:
            return cls()
        return cls(document["cores"], document["memory"], tuple(Gpu(**each) for each in document["devices"]))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def most(self, device: str) -> int:
        """The bytes that one solve on this kind of device can count on."""
        return self.memory if device == "cpu" else min((each.memory for each in self.devices), default=0)

    def total(self, device: str) -> int:
        return self.most(device) * (1 if device == "cpu" else len(self.devices))


def in_words(size: float) -> str:
    for unit, power in (("TiB", 40), ("GiB", 30)):
        if size >= 2**power:
            return f"{size / 2**power:,.2f} {unit}"
    return f"{max(size / 2**20, 1):.0f} MiB"
