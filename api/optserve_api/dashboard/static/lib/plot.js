// Plots. Plotly is fetched when the first one is drawn.

import { fill, h } from "./dom.js";

const SERIES = 8;
const CONFIG = { displayModeBar: false, showTips: false };
const dark = matchMedia("(prefers-color-scheme: dark)");

/** What a curve can be drawn against. */
export const AXES = {
  seconds: "Seconds",
  iterations: "Iterations",
  passes: "Data passes",
  prox_calls: "Prox calls",
  entries_read: "Entries read",
  rounds: "Rounds",
};

let loading = null;

function plotly() {
  const src = document.querySelector("meta[name=plotly]").content;
  return (loading ??= new Promise((resolve, reject) => {
    const onerror = () => {
      loading = null;
      reject();
    };
    document.head.append(h("script", { src, onload: () => resolve(window.Plotly), onerror }));
  }));
}

export const seriesColour = (index) => `var(--series-${index % SERIES})`;
export const paint = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const seriesPaint = (index) => paint(`series-${index % SERIES}`);

/** Plotly reads tags, links among them, in its strings. Every name that comes from a user goes through this. */
export const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export function axis(title, more = {}) {
  return {
    title: { text: plain(title), standoff: 10, font: { size: 12 } },
    gridcolor: paint("line"),
    zeroline: false,
    automargin: true,
    ticklabelstandoff: 6,
    exponentformat: "power",
    minexponent: 5,
    separatethousands: true,
    ...more,
  };
}

/** A logarithmic axis for these values. It has ticks between the powers of ten only if those are too few. */
export function logAxis(title, values, more = {}) {
  const logs = values
    .filter((value) => value > 0)
    .map(Math.log10)
    .sort((a, b) => a - b);
  const decades = logs.at(-1) - logs[0];
  const ticks =
    decades > 3
      ? { minexponent: 0, dtick: Math.ceil(decades / 9) }
      : { tickformat: "~g", ...((decades > 0.8 || decades === 0) && { dtick: "D2" }) };
  return axis(title, { type: "log", ...ticks, ...more });
}

/** The axis of a cost, such as iterations, with no ticks between whole numbers where it is a count. */
export function costAxis(name, values, logarithmic = false) {
  if (logarithmic) return logAxis(AXES[name], values);
  const span = values.some(Boolean) ? { rangemode: values.includes(0) ? "normal" : "tozero" } : { range: [-0.1, 1] };
  const few = name !== "seconds" && name !== "passes" && values.every((value) => value <= 8);
  return axis(AXES[name], { ...(few && { dtick: 1 }), ...span });
}

/** Whether these need a logarithmic axis, and allow one. */
export function spansDecades(values) {
  const known = values.filter((value) => value !== null).sort((a, b) => a - b);
  return known[0] > 0 && known.at(-1) > 20 * known[0];
}

/** One curve. Its colour is that of `seriesColour(index)`; past the last colour, lines are broken. */
export function curve(name, x, y, index = 0, more = {}) {
  const [color, dash] = [seriesPaint(index), ["solid", "dash", "dot"][Math.floor(index / SERIES) % 3]];
  const mode = x.length > 40 ? "lines" : "lines+markers";
  const hovertemplate = "<b>%{y:.4~g}</b> at %{x:.4~g}<extra>%{fullData.name}</extra>";
  return {
    name: plain(name),
    x,
    y,
    mode,
    line: { color, dash, width: 2 },
    marker: { size: 5 },
    hovertemplate,
    ...more,
  };
}

/** A labelled line across the plot, at `{ x }` or at `{ y }`. An upright one has its label on the given `side`. */
export function rule(text, { x, y }, side = "left") {
  const across =
    x === undefined ? { xref: "paper", x0: 0, x1: 1, y0: y, y1: y } : { yref: "paper", y0: 0, y1: 1, x0: x, x1: x };
  const place =
    x === undefined
      ? { textposition: "start", xanchor: "left" }
      : { textposition: "end", xanchor: side === "left" ? "right" : "left" };
  const label = {
    text: plain(text),
    ...place,
    textangle: 0,
    yanchor: "bottom",
    padding: 4,
    font: { size: 11, color: paint("soft") },
  };
  return { type: "line", ...across, line: { color: paint("soft"), width: 1, dash: "dot" }, label };
}

function frame() {
  return {
    margin: { l: 8, r: 12, t: 20, b: 8 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: paint("sans"), size: 12, color: paint("soft") },
    hoverlabel: { bgcolor: paint("card"), bordercolor: paint("edge"), font: { color: paint("ink") }, namelength: 40 },
    showlegend: false,
    // On a touch screen a drag has to scroll the page.
    ...(matchMedia("(pointer: coarse)").matches && { dragmode: false }),
  };
}

/** `draw` takes a function that gives `{ traces, layout }`, and calls it again when the size or theme changes. */
export function plot(view, description, { tall = false } = {}) {
  const element = h(`.plot.waiting${tall ? ".tall" : ""}`, { role: "img", "aria-label": description }, "Loading…");
  let figure = null;

  async function render() {
    if (!figure || !element.clientWidth) return;
    const Plotly = await plotly().catch(() => say("The plot's script could not be fetched; reload the page."));
    if (!figure || view.signal.aborted) return;
    if (element.classList.contains("waiting")) fill(element).classList.remove("waiting");
    const { traces, layout } = figure();
    const size = { width: element.clientWidth, height: element.clientHeight };
    await Plotly.react(element, traces, { ...frame(), ...size, ...layout }, CONFIG);
  }

  function say(text) {
    figure = null;
    window.Plotly?.purge(element);
    fill(element, text).classList.add("waiting");
  }

  function draw(given) {
    figure = given;
    return render();
  }

  const resized = new ResizeObserver(render);
  resized.observe(element);
  dark.addEventListener("change", render, { signal: view.signal });
  view.signal.addEventListener("abort", () => {
    resized.disconnect();
    window.Plotly?.purge(element);
  });
  return { element, draw, say };
}
