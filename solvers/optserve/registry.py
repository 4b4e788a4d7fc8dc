"""Finds the methods and losses on offer: those of a package, and those installed as entry points."""

import inspect
import json
import logging
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import Field
from importlib import import_module, metadata
from typing import Any

from optserve.settings import Settings

log = logging.getLogger(__name__)

Trial = Callable[[Any], object]


def discover(
    package: str, base: type[Settings], *, reserved: Collection[str] = (), trial: Trial | None = None
) -> dict[str, Any]:
    """By name, the package's named subclasses of `base`, and then the entry points in its name's group.

    An entry point that is broken, or whose name is taken, is left out with a warning in the log.
    `trial` is given an instance of each, to raise whatever would otherwise break a later listing.
    """
    found: dict[str, Any] = {}
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        for value in vars(import_module(module.name)).values():
            if inspect.isclass(value) and issubclass(value, base) and "name" in vars(value):
                found[value.name] = value
    found = dict(sorted(found.items()))
    for point in sorted(metadata.entry_points(group=package), key=lambda point: (point.name, point.value)):
        try:
            if point.name in found or point.name in reserved:
                raise ValueError("its name is taken")
            found[point.name] = _loaded(point, base, trial)
        except (Exception, SystemExit) as error:
            fault = f"{type(error).__name__}: {error}"
            log.warning("Left out the plug-in %r of %s (%s). %s", point.name, package, point.value, fault)
    return found


def _loaded(point: metadata.EntryPoint, base: type[Settings], trial: Trial | None) -> type[Settings]:
    value = point.load()
    if not (inspect.isclass(value) and issubclass(value, base)):
        raise TypeError(f"it must be a subclass of optserve.{base.__name__}")
    if getattr(value, "name", None) != point.name:
        raise TypeError("its class must have the entry point's name as its `name`")
    if any(isinstance(member, Field) for member in vars(value).values()):
        raise TypeError("a class with settings must be a frozen dataclass")
    instance = value()  # Every setting needs a default, and every abstract method a body.
    json.dumps(value.schema(), allow_nan=False)
    if trial:
        trial(instance)
    return value
