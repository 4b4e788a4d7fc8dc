// A comparison's plots: the curves of its runs, and its performance profile.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { AXES, axis, costAxis, curve, logAxis, rule, seriesColour, spansDecades } from "../lib/plot.js";
import { swatch } from "./layout.js";

export const MEASURES = { gap: "Relative gap", suboptimality: "Suboptimality", objective: "Objective" };

/** Buttons that name the curves, and hide or show each. `hidden` is the set of hidden labels. */
export function legend(labels, hidden, changed) {
  function toggle(label) {
    if (!hidden.delete(label)) hidden.add(label);
    changed();
  }
  const button = (label, at) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(!hidden.has(label)), onclick: () => toggle(label) },
      swatch(seriesColour(at)),
      label,
    );
  return labels.map(button);
}

/** Of a solver's seeds, the one that took the middle cost is drawn in full and the others faintly. */
export function curvesFigure(curves, labels, { by, y, logX, hidden, accuracy }) {
  const traces = labels.flatMap((label, index) => {
    const own = curves.filter((each) => each.label === label && each[by].length && !hidden.has(label));
    own.sort((a, b) => a[by].at(-1) - b[by].at(-1));
    const faint = { opacity: 0.28, mode: "lines", hoverinfo: "skip", hovertemplate: null };
    return own.map((each, at) =>
      curve(label, each[by], each[y], index, at === Math.floor(own.length / 2) ? {} : faint),
    );
  });
  const [heights, title] = [
    traces.flatMap((trace) => trace.y),
    y === "objective" ? MEASURES[y] : `${MEASURES[y]}, proven`,
  ];
  const layout = {
    xaxis: costAxis(
      by,
      traces.flatMap((trace) => trace.x),
      logX,
    ),
    yaxis:
      y !== "objective" || spansDecades(heights)
        ? logAxis(title, y === "gap" ? [...heights, accuracy] : heights)
        : axis(title),
    shapes: y === "gap" && accuracy > 0 ? [rule(`ranked at ${format.gap(accuracy)}`, { y: accuracy })] : [],
    uirevision: [by, y, logX].join(),
  };
  return { traces, layout };
}

export function profileFigure({ by, items, datasets }, labels, hidden) {
  const right = 1.5 * Math.max(2, ...items.map(({ ratios }) => ratios.at(-1)));
  const traces = items
    .filter(({ label }) => !hidden.has(label))
    .map(({ label, ratios, shares }) => {
      const hovertemplate = "<b>%{y:.0%}</b> within %{x:.3~g}×<extra>%{fullData.name}</extra>";
      const steps = curve(label, [...ratios, right], [...shares, shares.at(-1)], labels.indexOf(label), {
        mode: "lines",
        hovertemplate,
      });
      return { ...steps, line: { ...steps.line, shape: "hv" } };
    });
  const xaxis = logAxis(`${AXES[by]}, as a multiple of the best solver's`, [1, right], {
    ticksuffix: "×",
    tickformat: "~g",
  });
  return {
    traces,
    layout: { xaxis, yaxis: axis(`Share of ${datasets} datasets`, { range: [-0.03, 1.03], tickformat: ".0%" }) },
  };
}
