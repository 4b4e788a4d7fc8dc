"""The one list of methods, losses and kinds of problem. API schemas, docs and conformance tests use it."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from optserve import registry, spec
from optserve.auto import Auto
from optserve.errors import InputError
from optserve.methods.base import Method, Solver
from optserve.models.base import Model
from optserve.models.linear import losses
from optserve.plans import Plan, Stage

__all__ = ["configure", "describe", "kinds", "losses", "methods", "model", "plan"]

_PENALTIES = {"none": {}, "l2": {"l2": 1.0}, "l1": {"l1": 1.0}, "l1+l2": {"l2": 1.0, "l1": 1.0}}


@cache
def methods() -> dict[str, type[Solver]]:
    """Found on first use, since an installed method's own module imports optserve."""
    return {"auto": Auto, **registry.discover("optserve.methods", Method)}


@cache
def kinds() -> dict[str, type[Model]]:
    return registry.discover("optserve.models", Model)


def model(kind: str, keywords: Mapping[str, Any]) -> Model:
    """The model with these `problem` fields, checked."""
    chosen = kinds()[spec.choice("kind", kind, kinds())]
    for key in keywords.keys() - set(chosen.keywords()):
        if owners := [name for name, other in kinds().items() if key in other.keywords()]:
            raise InputError(
                f"{key!r} is a field of the kind {' or '.join(owners)}, not of {kind}", field=key
            )
        raise InputError(spec.unknown_field(key, chosen.keywords()), field=key)
    return chosen.of(keywords)


def configure(method: Any, settings: Mapping[str, Any]) -> Solver:
    """A method, given by its name, its class or an instance, with these settings, checked."""
    if isinstance(method, Solver):
        method, settings = (
            type(method),
            {**{key: getattr(method, key) for key in method.keywords()}, **settings},
        )
    elif not (isinstance(method, type) and issubclass(method, Solver)):
        method = methods()[spec.choice("method", method, methods())]
    for key in settings.keys() - set(method.keywords()):
        if owners := [name for name, other in methods().items() if key in other.keywords()]:
            raise InputError(f"{key!r} is a setting of {', '.join(owners)}, not of {method.name}", field=key)
        raise InputError(spec.unknown_field(key, [*method.keywords(), "method", "seed"]), field=key)
    configured: Solver = method(**settings)
    return configured


def plan(method: Solver, traits: spec.Traits) -> Plan:
    """What will run. A method that cannot take the problem is refused, naming those that can."""
    if refusal := method.refusal(traits):
        able = [name for name, other in methods().items() if not other().refusal(traits)]
        raise InputError(f"{method.name} {refusal}; try {', '.join(able)}", field="method")
    if isinstance(method, Auto):
        return method.plan(traits)
    assert isinstance(method, Method)
    return Plan((Stage(method),))


def describe(name: str) -> dict[str, Any]:
    """A method's entry in the API and in the docs."""
    method = methods()[name]()

    def takes(kind: type[Model], keywords: dict[str, Any]) -> bool:
        known = keywords.keys() <= set(kind.keywords())
        return known and not method.refusal(kind.of(keywords).traits(spec.Shape(100, 2, 200, 3)))

    problems = []
    for kind in kinds().values():
        for label, keywords in kind.examples():
            taken = {title: more for title, more in _PENALTIES.items() if takes(kind, keywords | more)}
            bounds = any(takes(kind, keywords | more | {"lower": 0}) for more in taken.values())
            if taken:
                problems.append({"kind": kind.name, **label, "penalties": list(taken), "bounds": bounds})
    return {
        "name": name,
        "summary": method.summary(),
        "problems": problems,
        "pools": list(method.pools),
        "tolerance": method.default_tolerance,
        "settings": method.schema(),
    }
