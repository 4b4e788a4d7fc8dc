// A comparison's ranking, and what it says in a sentence.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, swatch, table } from "./layout.js";
import { notice } from "./states.js";

const UNITS = {
  iterations: ["iteration", "iterations"],
  passes: ["data pass", "data passes"],
  prox_calls: ["prox call", "prox calls"],
  entries_read: ["entry read", "entries read"],
  rounds: ["round", "rounds"],
};
const MOST_ACCURACIES = 6;

const cost = (by, value) => (by === "seconds" ? format.seconds(value) : format.number(value, 3));
const times = (value, least) => `${format.number(Number((value / least).toPrecision(value < 10 * least ? 2 : 3)))}×`;

/** `place` names the dataset, where there are several. */
export function conclusion({ by, accuracy, items }, proven, place) {
  const [first, second] = items;
  const goal = proven ? `a proven gap of ${format.gap(accuracy)}` : "a stationary point";
  if (first.cost.median === null) {
    const nearest = first.gap.median !== null && [
      h("b", first.label),
      ` came nearest, to ${format.gap(first.gap.median)}.`,
    ];
    return notice("warn", `No solver reached ${goal}${place ? ` on ${place}` : ""}.`, nearest);
  }
  const spent =
    by === "seconds"
      ? cost(by, first.cost.median)
      : `${cost(by, first.cost.median)} ${UNITS[by][first.cost.median === 1 ? 0 : 1]}`;
  const overlaps = second && second.cost.min !== null && second.cost.min <= (first.cost.max ?? Infinity);
  let rest = "";
  if (second?.cost.median === null) rest = " No other solver got there.";
  else if (overlaps) rest = [" It is too close to call against ", h("b", second.label), "."];
  else if (second && first.cost.median > 0)
    rest = [" Next is ", h("b", second.label), `, at ${times(second.cost.median, first.cost.median)} the cost.`];
  return notice("good", `${first.label} ranks first${place ? ` on ${place}` : ""}.`, [
    `It reaches ${goal} in ${spent}.`,
    rest,
  ]);
}

export function rankingTable({ by, accuracy, items }, colourOf, jobOf) {
  const costs = items.map((item) => item.cost.median).filter((value) => value !== null);
  const [least, most] = [Math.min(...costs), Math.max(...costs)];
  const seeded = items.some((item) => item.runs > 1);
  const proven = items.some((item) => item.gap.median !== null);

  function spent({ cost: { median, min, max }, runs, reached, outcomes }) {
    if (median === null && (outcomes.queued || outcomes.running)) return h("span.soft", "not yet known");
    const range = min === max ? "with every seed" : `${cost(by, min)} – ${cost(by, max)}`;
    const spread = reached < runs ? `${reached} of ${runs} runs got there` : range;
    return [median === null ? h("span.soft", "not reached") : h("b", cost(by, median)), runs > 1 && h("small", spread)];
  }

  const bar = ({ label, cost: { median } }) =>
    median !== null &&
    h("div", h("i", { style: { width: `max(3px, ${(100 * median) / (most || 1)}%)`, "--colour": colourOf(label) } }));
  const reasons = ({ outcomes }) =>
    Object.entries(outcomes).map(([outcome, count], _, all) =>
      h("div", badge(outcome), all.length > 1 && h("span.soft", ` × ${count}`)),
    );
  const name = ({ label, outcomes }) => [
    swatch(colourOf(label)),
    h("a.main", { href: `/jobs/${jobOf(label)}` }, label),
    h(".narrow", reasons({ outcomes })),
  ];

  return table(
    "Ranking",
    [
      ["#", (item) => item.rank, ".rank"],
      ["Solver", name, ".text"],
      [`${seeded ? "Median to" : "To"} ${proven ? format.gap(accuracy) : "stationary"}`, spent, ".number"],
      costs.length > 0 && [h("span.unseen", "Cost"), bar, ".track.plain.optional"],
      least > 0 &&
        costs.length > 0 && [
          "Against best",
          ({ cost: { median } }) => (median === null ? "–" : times(median, least)),
          ".number.optional",
        ],
      proven
        ? ["Final gap", (item) => format.gap(item.gap.median), ".number.optional"]
        : ["Objective", (item) => format.number(item.objective.median, 6), ".number"],
      ["Why it stopped", reasons, ".optional"],
    ],
    items,
  );
}

/** What each accuracy cost each solver, with the best of each column marked. */
export function effortTable({ by, items }, tolerance, colourOf) {
  const all = items[0].efforts.map(({ accuracy }) => accuracy).filter((accuracy) => accuracy >= tolerance);
  const stride = Math.ceil(all.length / MOST_ACCURACIES);
  const median = (item, accuracy) => item.efforts.find((effort) => effort.accuracy === accuracy)[by].median;

  function column(accuracy, at, shown) {
    const least = Math.min(...items.map((item) => median(item, accuracy) ?? Infinity));
    const cell = (item) => h(median(item, accuracy) === least ? "span.best" : "span", cost(by, median(item, accuracy)));
    return [format.gap(accuracy), cell, (shown.length - at) % 2 ? ".number" : ".number.optional"];
  }

  const shown = all.filter((_, at) => (all.length - 1 - at) % stride === 0);
  return table(
    "Cost of each accuracy",
    [["Solver", ({ label }) => [swatch(colourOf(label)), label], ".text"], ...shown.map(column)],
    items,
  );
}
