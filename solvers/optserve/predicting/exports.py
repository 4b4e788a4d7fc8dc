"""A linear model as an SQL expression, and as a table of its coefficients."""

from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from optserve import spec
from optserve.arrays import Array
from optserve.data.encoding import sql
from optserve.errors import InputError
from optserve.models.linear import LinearModel

if TYPE_CHECKING:
    from optserve.predicting.predictor import Predictor

Output = Literal["prediction", "probability", "score"]

INTERCEPT = "(intercept)"
MOST_SQL_COEFFICIENTS = 1_000_000


def coefficients(predictor: "Predictor", field: str) -> Array:
    if "coefficients" not in predictor.solution:
        message = f"this {predictor.model.name} model has no coefficient for each feature"
        raise InputError(message + ("; export it as json" if field == "format" else ""), field=field)
    return np.asarray(predictor.solution["coefficients"], np.float64)


def expression(predictor: "Predictor", output: Output, label: Any) -> str:
    spec.choice("output", output, get_args(Output))
    W, encoder, model = coefficients(predictor, "format"), predictor.encoder, predictor.model
    if np.count_nonzero(W) > MOST_SQL_COEFFICIENTS:
        limit = f"over {MOST_SQL_COEFFICIENTS:,} coefficients that are not 0"
        raise InputError(f"this model has {limit}; export it as parquet, and join on that", field="format")
    intercepts = np.atleast_1d(predictor.solution.get("intercept", 0.0))
    scores = [encoder.sql(w, b) for w, b in zip(np.atleast_2d(W), intercepts, strict=True)]
    link = model.loss.link_name if isinstance(model, LinearModel) else "identity"
    if output == "probability" and link != "logit":
        raise InputError("this model gives no probabilities; ask for prediction or score", field="output")
    if (classes := predictor.solution.get("classes")) is None:
        value = scores[0] if output == "score" else _mean(scores[0], link)
    elif output == "prediction":
        value = _label(scores, [_literal(each) for each in classes])
    else:
        value = _of_class(scores, _position(classes, label), output)
    # GREATEST and ELSE pass over a NULL, and would give such a row a number that means nothing.
    known = " AND ".join(
        f"{sql.name(name)} IS NOT NULL" for name in (encoder.offset, encoder.exposure) if name
    )
    return f"CASE WHEN {known} THEN {value} END" if known else value


def _exp(z: str) -> str:
    # PostgreSQL raises an error on overflow and on underflow.
    return f"EXP(GREATEST(LEAST({z}, 700e0), -700e0))"


def _mean(z: str, link: str) -> str:
    return {"identity": z, "log": _exp(z), "logit": f"(1e0 / (1e0 + {_exp(f'-{z}')}))"}[link]


def _label(scores: list[str], labels: list[str]) -> str:
    if len(scores) == 1:
        return sql.case("", [(f"{scores[0]} > 0", labels[1])], labels[0])
    return sql.case(f"GREATEST({', '.join(scores)})", zip(scores[:-1], labels, strict=False), labels[-1])


def _of_class(scores: list[str], position: int, output: Output) -> str:
    if len(scores) == 1:
        score = scores[0] if position else f"(-{scores[0]})"
        return score if output == "score" else _mean(score, "logit")
    if output == "score":
        return scores[position]
    others = (_exp(f"{score} - {scores[position]}") for at, score in enumerate(scores) if at != position)
    return f"(1e0 / {sql.total([sql.ONE, *others])})"


def _position(classes: list[Any], label: Any) -> int:
    if label is None and len(classes) == 2:
        return 1
    # A label in a URL is text, whatever the class is.
    for position, each in enumerate(classes):
        if label is not None and (label == each or label in (str(each), _literal(each))):
            return position
    raise InputError(f"set label to one of the classes: {', '.join(map(repr, classes[:20]))}", field="label")


def _literal(label: Any) -> str:
    return sql.text(label) if isinstance(label, str) else repr(label).removesuffix(".0")


def parquet(predictor: "Predictor") -> bytes:
    import pyarrow as pa
    from pyarrow.parquet import write_table

    W, solution, features = coefficients(predictor, "format"), predictor.solution, predictor.encoder.features
    table = np.column_stack([np.atleast_1d(solution.get("intercept", 0.0)), np.atleast_2d(W)])
    classes, places = np.nonzero(table)
    names = [features[place - 1] if place else INTERCEPT for place in places.tolist()]
    columns = {"feature": pa.array(names, pa.string()), "coefficient": table[classes, places]}
    if W.ndim == 2:
        columns = {"class": pa.array(solution["classes"]).take(classes), **columns}
    sink = pa.BufferOutputStream()
    write_table(pa.table(columns), sink)
    return bytes(sink.getvalue())
