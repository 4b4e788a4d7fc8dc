"""The one list of methods. API schemas, the docs' table and the conformance tests come from it."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from optserve import spec
from optserve.auto import Auto
from optserve.errors import InputError
from optserve.methods.base import Method, Settings
from optserve.methods.first_order.fista import Fista
from optserve.methods.second_order.lbfgs import Lbfgs
from optserve.methods.second_order.newton import Newton
from optserve.methods.second_order.prox_newton import ProxNewton
from optserve.methods.second_order.subsampled_newton import SubsampledNewton
from optserve.methods.stochastic.sdca import Sdca
from optserve.plans import Plan, Stage
from optserve.problems.losses import LOSSES

__all__ = ["LOSSES", "METHODS", "configure", "describe", "plan"]

_ALL: list[type[Settings]] = [Auto, Fista, Sdca, Lbfgs, Newton, SubsampledNewton, ProxNewton]
METHODS: dict[str, type[Settings]] = {method.name: method for method in _ALL}

_PENALTIES = {"none": (0.0, 0.0), "l2": (1.0, 0.0), "l1": (0.0, 1.0), "l1+l2": (1.0, 1.0)}


def configure(name: str, settings: Mapping[str, Any]) -> Settings:
    """The named method with these settings, checked."""
    method = METHODS[spec.choice("method", name, METHODS)]
    known = [item.name for item in fields(method)]
    for key in settings.keys() - set(known):
        owners = [other for other, kind in METHODS.items() if key in {item.name for item in fields(kind)}]
        if owners:
            raise InputError(f"{key!r} is a setting of {', '.join(owners)}, not of {name}", field=key)
        raise InputError(spec.unknown_field(key, [*known, "method", "seed"]), field=key)
    return method(**settings)


def plan(method: Settings, model: spec.LinearModel, shape: spec.Shape) -> Plan:
    """What will run. A method that cannot take the problem is refused, naming those that can."""
    if isinstance(method, Auto):
        return method.plan(model, shape)
    assert isinstance(method, Method)
    if refusal := method.refusal(model, shape):
        able = [name for name, other in METHODS.items() if not other().refusal(model, shape)]
        raise InputError(f"{method.name} {refusal}; try {', '.join(able)}", field="method")
    return Plan((Stage(method),))


def describe(name: str) -> dict[str, Any]:
    """A method's entry in the API and in the docs."""
    method, tiny = METHODS[name], spec.Shape(1, 1, 1)
    problems = [
        {"kind": "linear", "loss": loss, "penalties": penalties}
        for loss in LOSSES
        if (
            penalties := [
                label
                for label, (l2, l1) in _PENALTIES.items()
                if not method().refusal(spec.LinearModel(loss, l2, l1), tiny)
            ]
        )
    ]
    properties = {}
    for item in fields(method):
        kind = item.metadata["type"]
        properties[item.name] = {
            **item.metadata,
            "type": [kind, "null"] if item.default is None else kind,
            "default": item.default,
        }
    return {
        "name": name,
        "summary": (inspect.getdoc(method) or "").partition("\n\n")[0].replace("\n", " "),
        "problems": problems,
        "pools": list(method.pools),
        "settings": {"type": "object", "properties": properties, "additionalProperties": False},
    }
