"""Plots for a paper: a column's width, told apart without colour too, and with text that stays text."""

import io
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from optserve.comparing.ranking import Profile
from optserve.comparing.runs import Curve

# Okabe and Ito's colours, which the colour-blind can tell apart. The three lengths share no factor.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.5, 1, 1.5)), (0, (1, 1.2)))
_MARKERS = "os^Dv"
_FAINT: dict[str, Any] = {"alpha": 0.4, "linewidth": 0.7, "markersize": 2.5}

_INCHES = 4.8, 3.2
_WIDE = 30  # A range of more than this factor gets a logarithmic axis.
_FARTHEST = 1e100  # Matplotlib overflows as it looks for ticks beyond the ends of a wider axis.
_LEGEND_WIDTH = 66  # In characters.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "optserve",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
}
_TITLES = {
    "seconds": "Seconds",
    "iterations": "Iterations",
    "passes": "Passes over the data",
    "prox_calls": "Prox calls",
    "entries_read": "Entries read",
    "rounds": "Communication rounds",
    "suboptimality": "Suboptimality (proven)",
    "gap": "Relative gap (proven)",
    "objective": "Objective",
}
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")

_drawing = threading.Lock()  # Matplotlib's settings are global.


@dataclass(frozen=True)
class Words:
    """The user's own, in place of the usual ones."""

    title: str | None
    x_label: str | None
    y_label: str | None


def curves(
    lines: Sequence[Curve], labels: list[str], x: str, y: str, log_x: bool | None, words: Words
) -> str:
    """A solver's middle run is bold, and its other seeds are faint. A marker shows where each stopped."""
    if log_x is None:
        ends = [cost for curve in lines for cost in getattr(curve, x)[-1:]]
        log_x = 0 < _WIDE * min(ends, default=0) < max(ends, default=0)
    with styled_axes() as axes:
        shown = []
        for label in labels:
            own = [_points(curve, x, y, log_x) for curve in lines if curve.label == label]
            own = sorted((points for points in own if points.size), key=lambda points: tuple(points[:, -1]))
            look = look_of(labels.index(label))
            for at, points in enumerate(own):
                weight = {} if at == len(own) // 2 else _FAINT
                axes.plot(*points, markevery=[-1], clip_on=False, **look, **weight)
            shown += [label] * bool(own)
        low, high = axes.dataLim.intervaly
        if shown and (y != "objective" or 0 < _WIDE * low < high):
            logarithmic(axes, "y")
        if shown and log_x:
            logarithmic(axes, "x")
        else:
            axes.set_xlim(left=0)
            whole = x not in ("seconds", "passes")
            axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
            if axes.get_xlim()[1] >= 1e4:
                axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        return finished(axes, labels, shown, words, _TITLES[x], _TITLES[y])


def profile(found: Profile, words: Words) -> str:
    labels = [line.label for line in found.items]
    with styled_axes() as axes:
        right = max(1.5, *(line.ratios[-1] for line in found.items)) ** 1.1
        for line in found.items:
            steps = [*line.ratios, right], [*line.shares, line.shares[-1]]
            look = look_of(labels.index(line.label))
            axes.plot(*steps, drawstyle="steps-post", markevery=slice(-1), clip_on=False, **look)
        axes.set_xscale("log", base=2 if right < 200 else 10)
        if right < 10:
            axes.set_xticks([1, 1.2, 1.5, 2, 3, 4, 6, 8])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        axes.set(xlim=(1, right), ylim=(-0.02, 1.02))
        x_label = f"{_TITLES[found.by]} to {found.accuracy:g}, as a multiple of the best solver's"
        return finished(axes, labels, labels, words, x_label, f"Datasets solved (of {found.datasets})")


def _points(curve: Curve, x: str, y: str, log_x: bool) -> Any:
    points = np.array([getattr(curve, x), getattr(curve, y)], np.float64)
    points = points[:, np.isfinite(points[1]) & ((points[0] > 0) | (not log_x))]
    size = np.abs(points[1]).clip(1 / _FARTHEST, _FARTHEST)
    return np.array([points[0], np.sign(points[1]) * size])


def look_of(at: int) -> dict[str, Any]:
    looks = {"color": _COLOURS, "linestyle": _DASHES, "marker": _MARKERS}
    return {name: choices[at % len(choices)] for name, choices in looks.items()}


def logarithmic(axes: Axes, name: str) -> None:
    """From one power of ten to another. Their labels are plain text, like the rest."""
    low, high = np.log10(getattr(axes.dataLim, f"interval{name}"))
    limits = 10 ** np.floor(low), 10 ** max(np.ceil(high), np.floor(low) + 1)
    axes.set(**{f"{name}scale": "log", f"{name}lim": limits})
    axis = getattr(axes, f"{name}axis")
    axis.set_major_formatter(lambda value, _: "10" + str(round(np.log10(value))).translate(_RAISED))
    axis.set_minor_formatter(ticker.NullFormatter())


@contextmanager
def styled_axes() -> Iterator[Axes]:
    with _drawing, style.context(["default", _STYLE]), warnings.catch_warnings():
        # The viewer draws the text with its own fonts. Ours only measures it.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield Figure(_INCHES).add_subplot()


def finished(
    axes: Axes, labels: list[str], shown: list[str], words: Words, x_label: str, y_label: str
) -> str:
    texts = {
        "title": words.title or "",
        "xlabel": x_label if words.x_label is None else words.x_label,
        "ylabel": y_label if words.y_label is None else words.y_label,
    }
    axes.set(**{name: _NOT_XML.sub(" ", text) for name, text in texts.items()})
    if shown:
        # Below the axes, where it hides no curve however many there are.
        axes.legend(
            [Line2D([], [], **look_of(labels.index(label))) for label in shown],
            [_NOT_XML.sub(" ", label) for label in shown],
            loc="upper center",
            bbox_to_anchor=(0.5, -0.19),
            ncols=max(1, _LEGEND_WIDTH // (max(map(len, shown)) + 9)),
            handlelength=3,
            columnspacing=1.5,
        )
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(text, format="svg", bbox_inches="tight", metadata={"Date": None})
    return text.getvalue()
