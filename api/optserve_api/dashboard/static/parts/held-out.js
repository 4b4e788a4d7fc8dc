// Metrics on a validation set, along a job's iterates.

import { h, refill } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { axis, costAxis, curve, plot } from "../lib/plot.js";
import { segments } from "./controls.js";
import { card } from "./layout.js";

export const HELD_OUT = "validation_";

export const metricName = (name) => (name === "auc" ? "AUC" : name.replaceAll("_", " "));

export function heldOut(view) {
  const chart = plot(view, "The held-out metric along the iterates");
  const chooser = h("span");
  const element = card(
    "On the validation set",
    { about: "Rows that the fit never saw.", tools: chooser },
    chart.element,
  );
  element.hidden = true;
  let [chosen, metrics] = [null, []];

  function show(given = metrics) {
    metrics = given;
    const names = Object.keys(metrics[0] ?? {}).filter((name) => name.startsWith(HELD_OUT));
    element.hidden = !names.length;
    if (element.hidden) return;
    const title = (name) => sentence(metricName(name.slice(HELD_OUT.length)));
    chosen ??= names[0];
    refill(
      chooser,
      segments(
        "Held-out metric",
        names.map((name) => [name, title(name)]),
        chosen,
        (name) => {
          chosen = name;
          show();
        },
      ),
    );
    const scored = metrics.filter((metric) => chosen in metric);
    const [x, y] = [scored.map((metric) => metric.iteration), scored.map((metric) => metric[chosen])];
    chart.draw(() => ({
      traces: [curve("iterations", x, y, 2)],
      layout: { xaxis: costAxis("iterations", x), yaxis: axis(title(chosen)), uirevision: chosen },
    }));
  }

  return { element, show };
}
