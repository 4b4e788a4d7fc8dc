// A regularisation path: the coefficients, and any held-out scores, against the penalty.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { axis, curve, logAxis, paint, plot, rule, seriesColour, seriesPaint } from "../lib/plot.js";
import { downloadButton } from "./controls.js";
import { metricName } from "./held-out.js";
import { card, figures, swatch } from "./layout.js";
import { blank } from "./states.js";

const NAMED = 7; // The curves that get a colour. The others are grey, and named on hovering.
const REASONS = {
  best: "the best over the folds",
  one_se: "the largest within one standard error",
  validation: "the best on the validation set",
  last: "the last of the path",
};

const nameOf = (line) => ((line.class ?? null) === null ? line.feature : `${line.feature}, class ${line.class}`);

function layout({ penalties, chosen, cv }, title) {
  const marks = new Map(
    cv
      ? [
          [cv.one_se, "one s.e."],
          [cv.best, "best"],
        ]
      : [],
  );
  marks.set(chosen, marks.has(chosen) ? `${marks.get(chosen)}, chosen` : "chosen");
  const shapes = [...marks]
    .filter(([at]) => penalties[at] > 0)
    .map(([at, text]) => rule(text, { x: penalties[at] }, at === cv?.best && at > cv.one_se ? "right" : "left"));
  return { xaxis: logAxis("Penalty", penalties, { autorange: "reversed" }), yaxis: axis(title), shapes };
}

function coefficientsFigure(path) {
  const grey = { line: { color: paint("edge"), width: 1 } };
  const traces = path.curves.map((line, at) =>
    curve(nameOf(line), path.penalties, line.coefficients, at, { mode: "lines", ...(at >= NAMED && grey) }),
  );
  return { traces: traces.reverse(), layout: layout(path, "Coefficient") };
}

function scoresFigure(path) {
  const { penalties, cv, validation, metric } = path;
  const edge = (sign) => ({
    x: penalties,
    y: cv.mean.map((mean, at) => (mean === null ? null : mean + sign * cv.standard_error[at])),
    mode: "lines",
    line: { width: 0 },
    hoverinfo: "skip",
  });
  const folds = cv
    ? [
        edge(-1),
        { ...edge(1), fill: "tonexty", fillcolor: `${seriesPaint(0)}26` },
        curve("mean of the folds", penalties, cv.mean, 0),
      ]
    : [];
  const held = validation ? [curve("validation set", penalties, validation[metric], 2)] : [];
  return { traces: [...folds, ...held], layout: layout(path, `Held-out ${metricName(metric)}`) };
}

export function regularisationPath(view) {
  const element = h(
    ".stack",
    h("section.card", blank("No path yet", "Its plots are drawn once every fit has been made.")),
  );
  const address = `/v1/jobs/${view.id}/path`;

  function plotted(title, about, name, figure, key) {
    const chart = plot(view, title);
    chart.draw(figure);
    const tools = downloadButton("SVG", address, () => ({ format: "svg", plot: name }), `${view.id}-${name}.svg`);
    const legend = h(
      ".row.legend",
      key.filter(Boolean).map(([text, colour]) => h("span", swatch(seriesColour(colour)), text)),
    );
    return card(title, { about, tools }, chart.element, legend);
  }

  async function update({ result }) {
    if (!result?.path) return;
    const path = await get(address, { signal: view.signal });
    const { penalties, chosen, cv, validation, outcomes } = path;
    const scores = cv?.mean ?? validation?.[path.metric];
    const proven = outcomes.filter((outcome) => outcome === "optimal").length;
    fill(
      element,
      figures([
        ["Chosen penalty", format.number(penalties[chosen], 3), REASONS[path.chosen_by]],
        [
          "Coefficients not zero",
          format.count(path.nonzero[chosen]),
          `${format.count(path.nonzero.at(-1))} at the least penalty`,
        ],
        scores && [
          `Held-out ${metricName(path.metric)}`,
          format.number(scores[chosen]),
          cv
            ? `± ${format.number(cv.standard_error[chosen], 2)} over ${cv.scores.length} folds`
            : "on the validation set",
        ],
      ]),
      scores &&
        plotted(
          cv ? "Cross-validation" : "Validation",
          "How well each penalty predicts rows that its fit never saw.",
          "scores",
          () => scoresFigure(path),
          [cv && ["Mean of the folds, with one standard error", 0], validation && ["Validation set", 2]],
        ),
      plotted(
        "Regularisation path",
        `The coefficients that grow largest. ${proven} of ${format.plural(penalties.length, "point")} are proven optimal.`,
        "coefficients",
        () => coefficientsFigure(path),
        path.curves.slice(0, NAMED).map((line, at) => [nameOf(line), at]),
      ),
    );
  }

  return { element, update };
}
