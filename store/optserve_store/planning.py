"""Checks a job against its dataset's description, which touches no data, and says what would run."""

from dataclasses import dataclass

from optserve import InputError, catalog, devices
from optserve.data import Description, FeatureNames, Roles, Selection, check_roles
from optserve.data.groups import set_aside
from optserve.models.base import Model
from optserve.models.linear import LinearModel
from optserve.plans import Plan
from optserve.spec import Shape
from optserve_store import footprints, pools, starts
from optserve_store.sections import Column
from optserve_store.spec import JobSpec, ProblemSpec
from optserve_store.starts import Start


@dataclass(frozen=True)
class Planned:
    roles: Roles
    model: Model
    start: Start | None
    warnings: list[str]
    plan: Plan
    counted: bool  # False if the plan assumes a number of classes, which only the data can tell.
    columns: int
    memory: int  # The bytes that each node is estimated to need, on the job's device.
    least_memory: int  # If the first method is enough.


def plan(
    spec: JobSpec,
    start: Start | None,
    description: Description,
    max_features: int,
    group_by: Column | None = None,
) -> Planned:
    """Raises an InputError whose field is the whole path in the request. `group_by` is a batch's."""
    try:
        return _plan(spec, start, description, max_features, spec.path.group_by if spec.path else group_by)
    except InputError as error:
        if error.field in ("pool", "device", "nodes", "partition"):
            raise
        if error.field == "group_by":
            raise InputError(str(error), field="path.group_by" if spec.path else "group_by") from None
        section = "problem" if error.field in ProblemSpec.names() else "solver"
        raise InputError(str(error), field=f"{section}.{error.field or 'method'}") from None


def roles_of(spec: JobSpec, description: Description, group_by: Column | None = None) -> Roles:
    roles = set_aside(description, spec.problem.to_roles(), group_by)
    return roles.for_model(spec.path.example(spec.problem.to_model())) if spec.path else roles


def _plan(
    spec: JobSpec, start: Start | None, description: Description, max_features: int, group_by: Column | None
) -> Planned:
    roles = roles_of(spec, description, group_by)
    chosen = check_roles(description, roles)
    _check_size(chosen.columns, "features", "renumber the columns that are in use", max_features)
    features = FeatureNames(description, chosen)
    model = spec.problem.to_model(features)
    _check_target(model, description, chosen)
    for role in ("offset", "exposure"):
        if not isinstance(model, LinearModel) and getattr(chosen, role) is not None:
            raise InputError(f"the kind {model.name} takes no {role}; make it a feature instead", field=role)
    _check_shards(spec, chosen)
    counted = model.target != "classes" or chosen.classes is not None
    classes = chosen.classes if model.target == "classes" else None
    shape = Shape(
        chosen.rows, chosen.columns, chosen.entries, classes or Shape.classes, spec.nodes, spec.runs_on
    )
    traits = (spec.path.example(model) if spec.path else model).traits(shape)
    _check_size(traits.variables - traits.intercept, "variables", "make the model smaller", max_features)
    warnings: list[str] = []
    if start is not None:
        start, warnings = starts.fitted(start, features, traits, counted=counted)
    plan = catalog.plan(spec.solver.to_method(), traits)
    if shape.device == "gpu":
        needs = [devices.bytes_needed(shape)]
    else:
        is_divided = spec.pool == pools.CLUSTER or spec.path is not None or group_by is not None
        data = footprints.of_data(description, chosen, shape, is_divided=is_divided)
        needs = [data + footprints.of_solve(stage.method, model, traits) for stage in plan.stages]
    return Planned(roles, model, start, warnings, plan, counted, chosen.columns, max(needs[:2]), needs[0])


def _check_size(count: int, things: str, advice: str, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"{count:,} {things} are more than this server's limit of {limit:,}; "
            f"{advice}, or have OPTSERVE_MAX_FEATURES raised",
            field="features",
        )


def _check_shards(spec: JobSpec, chosen: Selection) -> None:
    if spec.nodes > chosen.rows:
        raise InputError(
            f"{spec.nodes:,} nodes cannot share {chosen.rows:,} rows; ask for fewer", field="nodes"
        )
    if spec.partition == "label" and chosen.target is None:
        raise InputError("this problem has no target to sort by; use another partition", field="partition")


def _check_target(model: Model, description: Description, chosen: Selection) -> None:
    column = (
        description.table[chosen.target] if description.table and isinstance(chosen.target, int) else None
    )
    target = "y" if column is None else f"column {column.name!r}"
    if model.target == "numbers" and column and column.type == "text":
        fault = f"numbers, but {target} holds text such as {column.example!r}; for classes, use the loss "
        fault += "logistic or softmax"
    elif model.target in ("binary", "classes") and chosen.classes == 1:
        fault = f"at least two classes, but {target} has only one class"
    elif model.target == "binary" and chosen.classes not in (None, 2):
        fault = f"exactly two classes, but {target} has {chosen.classes:,}; use the softmax loss for more, "
        fault += "or the squared loss for numbers"
    else:
        return
    raise InputError(f"this problem needs {fault}", field="target")
