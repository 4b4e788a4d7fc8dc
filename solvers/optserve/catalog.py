"""The one list of methods, losses and kinds of problem. API schemas, docs and conformance tests use it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import product
from typing import Any

from optserve import registry, spec
from optserve.auto import Auto
from optserve.errors import InputError
from optserve.methods.base import Method, Solver
from optserve.models.base import Model
from optserve.models.linear import losses
from optserve.plans import Plan, Stage

__all__ = [
    "configure",
    "describe",
    "describe_kind",
    "describe_loss",
    "kinds",
    "losses",
    "methods",
    "model",
    "plan",
]

_PENALTIES = {"none": {}, "l2": {"l2": 1.0}, "l1": {"l1": 1.0}, "l1+l2": {"l2": 1.0, "l1": 1.0}}


@cache
def methods() -> dict[str, type[Solver]]:
    """Found on first use, since an installed method's own module imports optserve."""
    return {"auto": Auto, **registry.discover("optserve.methods", Method, reserved=["auto"], trial=_takes)}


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
    elif isinstance(method, str) and method == Auto.name:
        method = Auto  # The others need not be imported.
    elif not (isinstance(method, type) and issubclass(method, Solver)):
        method = methods()[spec.choice("method", method, methods())]
    for key in settings.keys() - set(method.keywords()):
        owners = [name for name, other in methods().items() if key in other.keywords()]
        if owners and key not in spec.CONVERSIONS:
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
    return {
        "name": name,
        "summary": method.summary(),
        "problems": _takes(method),
        "pools": list(method.pools),
        "tolerance": method.default_tolerance,
        "settings": method.schema(),
    }


def describe_loss(name: str) -> dict[str, Any]:
    loss = losses()[name]
    return {
        "name": name,
        "summary": loss.summary(),
        "target": loss.target,
        "convex": loss.convex,
        "smooth": loss.smooth,
        "settings": loss.schema(),
    }


def describe_kind(name: str) -> dict[str, Any]:
    """Its `fields` take in those of its variants, such as the loss and the losses' own settings."""
    kind = kinds()[name]
    schema, variants = kind.schema(), [label for label, _ in kind.examples()]
    if "loss" in kind.keywords() and "loss" not in schema["properties"]:
        taken = [label["loss"] for label in variants if "loss" in label]
        fields = {"loss": {"type": "string", "description": "The loss of one row.", "enum": taken}}
        for loss in taken:
            for key, rule in losses()[loss].schema()["properties"].items():
                fields.setdefault(key, rule | {"description": f"For {loss}. {rule['description']}"})
        schema |= {"properties": fields | schema["properties"], "required": ["loss"]}
    return {"name": name, "summary": kind.summary(), "variants": variants, "fields": schema}


def _takes(method: Solver) -> list[dict[str, Any]]:
    """The variants of each kind that a method takes, with which penalties, and whether with bounds."""
    problems = []
    for label, samples in _samples():
        taken = [(title, bounded) for title, bounded, traits in samples if not method.refusal(traits)]
        if penalties := [title for title, bounded in taken if not bounded]:
            problems.append({**label, "penalties": penalties, "bounds": len(taken) > len(penalties)})
    return problems


@cache
def _samples() -> list[tuple[dict[str, Any], list[tuple[str, bool, spec.Traits]]]]:
    """For each variant of each kind, its traits on small data with each penalty, unbounded and bounded."""
    samples = []
    for kind in kinds().values():
        for label, keywords in kind.examples():
            possible = []
            for (title, penalty), bounds in product(_PENALTIES.items(), ({}, {"lower": 0})):
                with suppress(InputError):
                    traits = model(kind.name, keywords | penalty | bounds).traits(spec.Shape(100, 2, 200, 3))
                    possible.append((title, bool(bounds), traits))
            samples.append(({"kind": kind.name, **label}, possible))
    return samples
