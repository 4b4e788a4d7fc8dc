// A ball or a margin in two dimensions, over its points, which are coloured by their weights.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";
import { axis, paint, plain, plot } from "../lib/plot.js";
import { card } from "./layout.js";

const SYMBOLS = [
  { symbol: "circle", glyph: "●", paint: "series-4" },
  { symbol: "diamond", glyph: "◆", paint: "series-2" },
];
const SIDES = 120;

const outline = (x, y, dash = "solid") => ({
  x,
  y,
  mode: "lines",
  hoverinfo: "skip",
  line: { color: paint("accent"), width: dash === "solid" ? 2 : 1, dash },
});

function ball({ center: [x, y], radius }) {
  const angles = Array.from({ length: SIDES + 1 }, (_, at) => (2 * Math.PI * at) / SIDES);
  const rim = outline(
    angles.map((angle) => x + radius * Math.cos(angle)),
    angles.map((angle) => y + radius * Math.sin(angle)),
  );
  return [
    rim,
    {
      x: [x],
      y: [y],
      mode: "markers",
      hoverinfo: "x+y",
      marker: { symbol: "cross-thin-open", size: 12, color: paint("accent"), line: { width: 2 } },
    },
  ];
}

/** The boundary w.x + b = 0 and the margins beside it, as segments longer than the plot is wide. */
function boundary({ coefficients: [u, v], intercept = 0, margin = 1 }, [x, y], reach) {
  const norm = Math.hypot(u, v);
  return (norm ? [0, -margin, margin] : []).map((level, at) => {
    const shift = (level - intercept - u * x - v * y) / norm ** 2;
    const ends = [-20 * reach, 20 * reach];
    return outline(
      ends.map((t) => x + shift * u - (t * v) / norm),
      ends.map((t) => y + shift * v + (t * u) / norm),
      at ? "dash" : "solid",
    );
  });
}

function figure({ points, weights, labels, rows, features, shape }, { middle, reach, classes }) {
  const heaviest = Math.max(...weights) || 1;
  const order = weights.map((_, at) => at).sort((a, b) => weights[a] - weights[b]); // The heavy ones go on top.
  const each = (read) => order.map(read);
  const cloud = {
    x: each((at) => points[at][0]),
    y: each((at) => points[at][1]),
    text: each((at) => plain(`row ${rows[at]}${labels ? `, ${labels[at]}` : ""}`)),
    mode: "markers",
    hovertemplate: "%{text}<br>weight %{marker.color:.3~g}<extra></extra>",
    marker: {
      color: each((at) => weights[at]),
      size: each((at) => 5.5 + 8 * Math.sqrt(weights[at] / heaviest)),
      symbol: labels ? each((at) => SYMBOLS[classes.indexOf(labels[at]) % 2].symbol) : "circle",
      colorscale: [
        [0, paint("edge")],
        [0.15, paint("series-1")],
        [1, paint("bad")],
      ],
      cmin: 0,
      cmax: heaviest,
      opacity: 0.95,
      line: labels
        ? { width: 1, color: each((at) => paint(SYMBOLS[classes.indexOf(labels[at]) % 2].paint)) }
        : { width: 0 },
      colorbar: { title: { text: "Weight" }, thickness: 8, len: 0.7, outlinewidth: 0, tickformat: ".2~g", nticks: 4 },
    },
  };
  const [xaxis, yaxis] = [0, 1].map((side) =>
    axis(/^\d+$/.test(features[side]) ? `Column ${features[side]}` : features[side], {
      range: [middle[side] - reach, middle[side] + reach],
    }),
  );
  const lines = shape.center ? ball(shape) : shape.coefficients ? boundary(shape, middle, reach) : [];
  return { traces: [cloud, ...lines], layout: { xaxis, yaxis: { ...yaxis, scaleanchor: "x" }, uirevision: "kept" } };
}

/** What stays the same in every frame. */
function stageFor({ points, labels, shape }) {
  const spans = [0, 1]
    .map((side) => points.map((point) => point[side]))
    .map((values) => [Math.min(...values), Math.max(...values)]);
  const half = Math.max(...spans.map(([low, high]) => (high - low) / 2)) || 1;
  const reach = Math.min(Math.max(half, shape.radius ?? 0), 1.5 * half) * 1.15;
  return { middle: spans.map(([low, high]) => (low + high) / 2), reach, classes: [...new Set(labels ?? [])].sort() };
}

export function plane(view) {
  const chart = plot(view, "The points, coloured by their weights, with the iterate", { tall: true });
  const about = h("span");
  const element = card("In the plane", { about }, chart.element);
  element.hidden = true;
  let [stage, refused] = [null, false];

  async function show(iteration) {
    if (refused) return;
    element.hidden = false;
    try {
      const frame = await get(`/v1/jobs/${view.id}/points`, { query: { iteration }, signal: view.signal });
      stage ??= stageFor(frame);
      const key = stage.classes.map((label, at) => [
        " · ",
        h("span", { style: { color: `var(--${SYMBOLS[at % 2].paint})` } }, SYMBOLS[at % 2].glyph),
        ` ${label}`,
      ]);
      const shown = frame.total > frame.rows.length ? "An even sample and the heaviest of" : "All";
      fill(about, `${shown} ${count(frame.total)} points`, key);
      await chart.draw(() => figure(frame, stage));
    } catch (error) {
      if (![404, 409].includes(error.status)) throw error;
      refused = true;
      chart.say(`${sentence(error.message)}.`);
    }
  }

  return { element, show };
}
