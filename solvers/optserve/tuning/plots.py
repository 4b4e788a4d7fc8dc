"""A path's two plots, as SVG, from its `overview`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from optserve import spec
from optserve.comparing.plots import Words, finished, logarithmic, look_of, styled_axes
from optserve.errors import InputError

_NAMED = 10  # Curves. The others are grey.
_LONGEST_NAME = 40


def svg(plot: str, overview: Mapping[str, Any], title: str | None) -> str:
    draw = {"coefficients": _coefficients, "scores": _scores}
    return draw[spec.choice("plot", plot, draw)](overview, Words(title, None, None))


def _coefficients(overview: Mapping[str, Any], words: Words) -> str:
    penalties, curves = np.array(overview["penalties"]), overview["curves"]
    names = [
        each["feature"][:_LONGEST_NAME] + (f" ({each['class']})" if "class" in each else "")
        for each in curves
    ]
    with styled_axes() as axes:
        for at, curve in reversed(list(enumerate(curves))):
            look = look_of(at) if at < _NAMED else {"color": "#bbbbbb", "linewidth": 0.7}
            axes.plot(*_shown(penalties, curve["coefficients"]), markevery=[-1], **look)
        _mark(axes, overview)
        return finished(axes, names[:_NAMED], names[:_NAMED], words, "Penalty", "Coefficient")


def _scores(overview: Mapping[str, Any], words: Words) -> str:
    """The folds' mean within one standard error, and the validation set's."""
    penalties, cv, held, metric = (
        np.array(overview["penalties"]),
        *(overview[key] for key in ("cv", "validation", "metric")),
    )
    if not (cv or held):
        raise InputError("this path has no scores; give it folds or a validation set", field="plot")
    labels = ["Folds, with one standard error"] * bool(cv) + ["Validation set"] * bool(held)
    with styled_axes() as axes:
        if cv:
            x, mean, error = _shown(penalties, cv["mean"], cv["standard_error"])
            axes.fill_between(
                x, mean - error, mean + error, color=look_of(0)["color"], alpha=0.2, linewidth=0
            )
            axes.plot(
                x, mean, markevery=[at for at in (cv["best"], cv["one_se"]) if at < len(x)], **look_of(0)
            )
        if held:
            axes.plot(*_shown(penalties, held[metric]), markevery=[], **look_of(len(labels) - 1))
        _mark(axes, overview)
        return finished(axes, labels, labels, words, "Penalty", f"Held-out {metric.replace('_', ' ')}")


def _shown(penalties: Any, *lines: Any) -> Any:
    """A penalty of 0 has no place on a logarithmic axis, unless it is the only one."""
    return np.array([penalties, *lines], np.float64)[:, (penalties > 0) | (len(penalties) == 1)]


def _mark(axes: Axes, overview: Mapping[str, Any]) -> None:
    """The penalty falls to the right, and a line shows the chosen one."""
    if (chosen := overview["penalties"][overview["chosen"]]) or len(overview["penalties"]) == 1:
        axes.axvline(chosen, color="#555555", linewidth=0.8, linestyle=":")
    if overview["penalties"][0]:
        axes.update_datalim([(overview["penalties"][0], 0.0)], updatey=False)
        logarithmic(axes, "x")
    axes.invert_xaxis()
