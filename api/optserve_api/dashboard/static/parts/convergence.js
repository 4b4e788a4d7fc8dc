// A job's gap or objective, or any other figure of its metrics, along its run.

import { get } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { AXES, axis, costAxis, curve, logAxis, paint, plot, rule, spansDecades } from "../lib/plot.js";
import { segments } from "./controls.js";
import { card } from "./layout.js";

const MOST_POINTS = 400;
const ROUNDING = 1e-16; // Where a gap of 0 is drawn.

/** `seen` is given the metrics each time that they are read. */
export function convergence(view, seen) {
  const chart = plot(view, "The job's convergence");
  const [upright, across] = [h("span"), h("span")];
  const chosen = { x: "iterations", y: null };
  let [job, metrics, marked] = [null, [], null];

  const has = (name) => metrics.some((metric) => metric[name] !== null && metric[name] !== undefined);
  // Until a bound is found, and always if there is no minimum, the gap is a level line that says nothing.
  const level = () => metrics.length > 1 && metrics.every(({ gap }) => gap === metrics[0].gap && gap >= 1);
  const measure = () => chosen.y ?? (has("gap") && !level() ? "gap" : "objective");

  function figure() {
    const [x, y] = [chosen.x, measure()];
    const height = (metric) => (y === "gap" && metric.gap !== null ? Math.max(metric.gap, ROUNDING) : metric[y]);
    const logarithmic = y === "gap" || spansDecades(metrics.map(height));
    const traces = [
      curve(
        AXES[x].toLowerCase(),
        metrics.map((metric) => metric[x]),
        metrics.map(height),
      ),
    ];
    const mark = metrics.findLast((metric) => marked !== null && metric.iteration <= marked);
    if (mark) {
      const marker = { size: 11, color: paint("card"), line: { color: paint("accent"), width: 2.5 } };
      traces.push({ x: [mark[x]], y: [height(mark)], mode: "markers", marker, hoverinfo: "skip" });
    }
    const { tolerance } = job.stop;
    const shapes = y === "gap" && tolerance > 0 ? [rule(`tolerance ${format.gap(tolerance)}`, { y: tolerance })] : [];
    const title = y === "gap" ? "Proven relative gap" : "Objective";
    const yaxis = logarithmic ? logAxis(title, [...traces[0].y, ...shapes.map(({ y0 }) => y0)]) : axis(title);
    return { traces, layout: { xaxis: costAxis(x, traces[0].x), yaxis, shapes, uirevision: x + y } };
  }

  const choose = (side) => (name) => {
    chosen[side] = name;
    chart.draw(figure);
  };

  async function update(now) {
    job = now;
    const { items } = await get(`/v1/jobs/${job.id}/metrics`, {
      query: { max_points: MOST_POINTS },
      signal: view.signal,
    });
    metrics = items.map((metric) => ({ ...metric, iterations: metric.iteration }));
    seen(metrics);
    if (!metrics.length) {
      return chart.say(
        job.state === "queued" ? "Waiting for a worker…" : "Starting. A method's first run compiles its kernels.",
      );
    }
    const measures = [
      ["gap", "Gap"],
      ["objective", "Objective"],
    ];
    const moving = Object.entries(AXES).filter(([name]) => name === chosen.x || metrics.at(-1)[name] > 0);
    refill(upright, has("gap") && segments("Vertical axis", measures, measure(), choose("y")));
    refill(across, moving.length > 1 && segments("Horizontal axis", moving, chosen.x, choose("x")));
    chart.draw(figure);
  }

  function mark(iteration) {
    marked = iteration;
    if (metrics.length) chart.draw(figure);
  }

  return { element: card("Convergence", { tools: [upright, across] }, chart.element), update, mark };
}
