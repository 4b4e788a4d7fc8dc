"""Finds the methods and losses on offer: those of a package, and those installed as entry points."""

import inspect
import pkgutil
from importlib import import_module, metadata
from typing import Any

from optserve.settings import Settings


def discover(package: str, base: type[Settings]) -> dict[str, Any]:
    """By name, the package's named subclasses of `base`, and then the entry points in its name's group."""
    found: dict[str, Any] = {}
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        for value in vars(import_module(module.name)).values():
            if inspect.isclass(value) and issubclass(value, base) and "name" in vars(value):
                found[value.name] = value
    found = dict(sorted(found.items()))
    for point in sorted(metadata.entry_points(group=package), key=lambda point: point.name):
        value = point.load()
        if not (inspect.isclass(value) and issubclass(value, base)):
            raise TypeError(f"the entry point {point.value} must be a subclass of optserve.{base.__name__}")
        if getattr(value, "name", None) != point.name or point.name in found:
            raise TypeError(
                f"the entry point {point.name!r} must have its class's name, and one that is not yet taken"
            )
        found[point.name] = value
    return found
