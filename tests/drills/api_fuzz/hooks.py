"""Loaded by Schemathesis, in the folder of a campaign. Steers its requests toward things that exist."""

import json
import random
from collections import Counter
from pathlib import Path

import schemathesis

WORLD = json.loads(Path("world.json").read_text())
_random, _calls = random.Random(WORLD["seed"]), Counter()


@schemathesis.hook
def before_call(context, case, kwargs) -> None:
    label = case.operation.label
    _calls[label] += 1
    is_first, resource = _calls[label] == 1, case.path.split("/")[2:3]
    for name, given in (case.path_parameters or {}).items():
        # Whatever is changed or deleted is a spare, and a name that Schemathesis saw in a reply is not one.
        changes = case.method.upper() in ("DELETE", "PATCH")
        real = WORLD["spare" if changes else "real"]
        choices = real.get(label) or real.get(resource[0]) if name in ("id", "name") else [0]
        if choices and (is_first or _random.random() < 0.8 or _may_exist(given)):
            case.path_parameters[name] = choices[0] if is_first else _random.choice(choices)
    if is_first:
        case.query = {}
    good = WORLD["bodies"].get(label)
    if good and (is_first or (isinstance(case.body, dict) and _random.random() < 0.7)):
        case.body = good if is_first else _grafted(good, case.body)
        case.media_type = "application/json"
    if isinstance(case.body, dict):
        case.body = {name: value for name, value in case.body.items() if not name.startswith("s3_")}


def _may_exist(name: object) -> bool:
    return name == "default" or str(name).startswith(("job_", "ds_", "key_", "cmp_"))


def _grafted(good: dict, generated: dict) -> dict:
    """A good request with one generated value in it, which gets further than a wholly generated one."""
    if not generated:
        return good
    name = _random.choice(sorted(generated))
    value = generated[name]
    if isinstance(value, dict) and isinstance(good.get(name), dict):
        value = _grafted(good[name], value)
    return good | {name: value}


@schemathesis.hook
def after_call(context, case, response) -> None:
    with open("calls", "a") as file:
        print(case.operation.label, response.status_code, file=file)
