// The body of a comparison's page: every view of its findings, under one choice of axis, accuracy and dataset.

import { get } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { hasEnded, latest } from "../lib/live.js";
import { AXES, plot, seriesColour, spansDecades } from "../lib/plot.js";
import { downloadButton, segments, select } from "./controls.js";
import { MEASURES, curvesFigure, legend, profileFigure } from "./curves.js";
import { card } from "./layout.js";
import { conclusion, effortTable, rankingTable } from "./ranking.js";

function exporter(path, id, chosen, several) {
  const words = {};
  const input = (name, label) =>
    h(
      ".field",
      h("label", { for: name }, label),
      h("input.input", {
        id: name,
        maxlength: 255,
        placeholder: "default",
        oninput: ({ target }) => (words[name] = target.value),
      }),
    );
  const file = (label, part, format, query = () => ({})) =>
    downloadButton(
      label,
      `${path}/${part}`,
      () => ({ format, ...query() }),
      `${id}${part === "export" ? "" : `-${part}`}.${format}`,
    );
  const ranked = () => ({ by: chosen.by, accuracy: chosen.accuracy });
  return card(
    "Export",
    { about: "Plots are saved along the axes chosen above, and styled for a paper." },
    h(".fields", input("title", "Title"), input("x_label", "Horizontal label"), input("y_label", "Vertical label")),
    h(
      ".row",
      file("Curves as SVG", "curves", "svg", () => ({
        ...words,
        by: chosen.by,
        y: chosen.y,
        log_x: chosen.logX,
        dataset: chosen.dataset,
      })),
      several && file("Profile as SVG", "profile", "svg", () => ({ ...words, ...ranked() })),
      file("Ranking as CSV", "ranking", "csv", ranked),
      file("Curves as CSV", "curves", "csv"),
      file("Runs as CSV", "export", "csv"),
      file("Everything as JSON", "export", "json"),
    ),
  );
}

export function findings(view, { id, labels, datasets, accuracies, tolerance }) {
  const path = `/v1/comparisons/${id}`;
  const several = datasets.length > 1;
  const chosen = { by: "seconds", accuracy: tolerance, dataset: datasets[0].name, measure: "gap", hidden: new Set() };
  const colourOf = (label) => seriesColour(labels.indexOf(label));
  const chart = plot(view, "Each solver's convergence", { tall: true });
  const profileChart = several && plot(view, "The performance profile");
  const [verdict, axes, measures] = [h(".stack"), h("span"), h("span")];
  const keys = [h(".row.legend"), h(".row.legend")];
  const [ranking, efforts] = [h(".ruled"), h(".ruled")];
  let [comparison, curves, profile] = [null, [], null];

  const proven = () => comparison.datasets.find(({ name }) => name === chosen.dataset).lower_bound !== null;

  function drawPlots() {
    const own = curves.filter(({ dataset, iterations }) => dataset === chosen.dataset && iterations.length);
    chosen.y = proven() ? chosen.measure : "objective";
    // Until the user chooses, the axis is logarithmic if the quick runs would otherwise be crushed against its start.
    chosen.logX = logarithmic.checked = chosen.scale ?? spansDecades(own.map((curve) => curve[chosen.by].at(-1)));
    refill(
      measures,
      proven() && segments("Vertical axis", Object.entries(MEASURES), chosen.measure, choose("measure")),
    );
    for (const key of keys) refill(key, legend(labels, chosen.hidden, drawPlots));
    if (own.length) chart.draw(() => curvesFigure(own, labels, chosen));
    else
      chart.say(
        hasEnded(comparison)
          ? "No run left a curve."
          : "Waiting for the first run. A method's first run compiles its kernels, which is not timed.",
      );
    if (profile) profileChart.draw(() => profileFigure(profile, labels, chosen.hidden));
  }

  const jobOf = (label) => comparison.runs.find((run) => run.label === label && run.dataset === chosen.dataset).job;

  const draw = latest(async () => {
    const options = { query: { by: chosen.by, accuracy: chosen.accuracy }, signal: view.signal };
    const [all, steps] = await Promise.all([
      get(`${path}/ranking`, options),
      several && get(`${path}/profile`, options),
    ]);
    const own = { ...all, items: all.items.filter(({ dataset }) => dataset === chosen.dataset) };
    profile = steps;
    refill(
      axes,
      segments(
        "Cost",
        comparison.axes.map((name) => [name, AXES[name]]),
        chosen.by,
        choose("by"),
      ),
    );
    refill(verdict, comparison.state === "finished" && conclusion(own, proven(), several && chosen.dataset));
    refill(ranking, rankingTable(own, colourOf, jobOf));
    level.hidden = measured.hidden = !proven();
    effortCard.hidden =
      !proven() || own.items.every((item) => item.efforts.every((each) => each[own.by].median === null));
    refill(efforts, effortTable(own, chosen.accuracy, colourOf));
    drawPlots();
  });

  const choose = (name) => (value) => {
    chosen[name] = value;
    draw().catch(view.fail);
  };

  async function update(now) {
    curves = (await get(`${path}/curves`, { signal: view.signal })).items;
    comparison = now;
    await draw();
  }

  function chooser(text, name, values, write = String) {
    const choices = values.map((value) => [value, write(value)]);
    return h("label.row", h("span.soft", text), select({}, choices, chosen[name], choose(name)));
  }

  const level = chooser("Rank at a gap of", "accuracy", accuracies, format.gap);
  const names = datasets.map(({ name }) => name);
  const bar = h(
    ".row.spread.toolbar",
    h(".row", h("span.soft", "Cost in"), axes),
    h(".row.spread", several && chooser("Dataset", "dataset", names), level),
  );
  const measured = h("span", "Against the best lower bound that any solve has proven.");
  const logarithmic = h("input", { type: "checkbox", onchange: () => choose("scale")(logarithmic.checked) });
  const effortCard = card(
    "What each accuracy cost",
    { about: "The median over seeds. The least of each column is marked.", flush: true },
    efforts,
  );

  const elements = [
    verdict,
    bar,
    card(
      "Convergence",
      { about: measured, tools: [h("label.check.soft", logarithmic, "Log cost"), measures] },
      chart.element,
      keys[0],
    ),
    card("Ranking", { flush: true }, ranking),
    effortCard,
    several &&
      card(
        "Performance profile",
        { about: "On what share of the datasets each solver is within a factor of the best. Higher is better." },
        profileChart.element,
        keys[1],
      ),
    exporter(path, id, chosen, several),
  ];
  return { elements, update };
}
