// The named entries of an iterate, as bars. The server picks them, so there may be millions.

import { get } from "../lib/api.js";
import { fill, h, refill } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { latest } from "../lib/live.js";
import { seriesColour } from "../lib/plot.js";
import { segments, select } from "./controls.js";
import { card, entries, facts, table } from "./layout.js";

const PAGE = 12;
const MOST_SEGMENTS = 3;

function bars(items) {
  const values = items.map((item) => item.value);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const share = (value) => `${(100 * value) / (high - low || 1)}%`;
  const bar = ({ value }) =>
    h(
      "div",
      { style: { "--zero": share(-low) } },
      h("i", {
        style: {
          left: share(Math.min(value, 0) - low),
          width: share(Math.abs(value)),
          "--colour": seriesColour(value < 0 ? 1 : 0),
        },
      }),
    );
  const errors = items.some((item) => item.standard_error !== null);
  const columns = [
    ["Name", (item) => item.name, ".text"],
    ["Value", (item) => h("span", { title: item.value }, format.number(item.value, 5)), ".number"],
    errors && ["Std. error", (item) => format.number(item.standard_error, 3), ".number"],
    [h("span.unseen", "Size"), bar, errors ? ".track.optional" : ".track"],
  ];
  return h(".bars", table("Entries", columns, items));
}

/** `seen` is told of each excerpt. */
export function solution(view, seen = () => {}) {
  const query = { iteration: null, vector: 0, contains: "", order: "size", after: 0, limit: PAGE };
  const [chooser, scalars, body] = [h("span"), h(".scalars"), h("div")];
  const search = h("input.input", {
    type: "search",
    "aria-label": "Find by name",
    placeholder: "Find by name",
    maxlength: 255,
    oninput: () => change({ contains: search.value }),
  });
  const orders = segments(
    "Order",
    [
      ["size", "Largest"],
      ["position", "In order"],
    ],
    query.order,
    (order) => change({ order }),
  );
  const finder = h(".row", search, orders);
  const element = card("Solution", { tools: [chooser, finder], flush: true }, scalars, body);
  element.hidden = true;

  function change(part) {
    Object.assign(query, { after: 0 }, part);
    load().catch(view.fail);
  }

  function offer(vectors) {
    const choices = vectors.map(({ field, part }, at) => [at, [format.words(field), part].filter(Boolean).join(", ")]);
    const choose = (vector) => change({ vector });
    if (choices.length > MOST_SEGMENTS)
      fill(chooser, select({ "aria-label": "Part of the solution" }, choices, 0, choose));
    else if (choices.length > 1) fill(chooser, segments("Part of the solution", choices, 0, choose));
  }

  function footer({ vectors, nonzero, matching, items, next }) {
    const { size, field } = vectors[query.vector];
    const turner = (text, usable, after) =>
      h("button.button.small", { disabled: !usable, "data-after": after, onclick: () => change({ after }) }, text);
    const range = items.length
      ? `${format.count(query.after + 1)}–${format.count(query.after + items.length)} of ${format.count(matching)}`
      : "No name matches";
    return h(
      "footer.row.spread",
      h("small", `${range} · ${format.words(field)}: ${format.count(nonzero)} of ${format.count(size)} not zero`),
      matching > PAGE &&
        h(".row", turner("Previous", query.after > 0, query.after - PAGE), turner("Next", next, Number(next))),
    );
  }

  const load = latest(async () => {
    const excerpt = await get(`/v1/jobs/${view.id}/excerpt`, { query, signal: view.signal });
    if (element.hidden) offer(excerpt.vectors);
    element.hidden = false;
    finder.hidden = !excerpt.vectors.some((vector) => vector.size > PAGE);
    const short = entries(excerpt.scalars);
    refill(scalars, short.length > 0 && facts(short));
    refill(body, excerpt.items.length > 0 && bars(excerpt.items), excerpt.vectors.length > 0 && footer(excerpt));
    await seen(excerpt);
  });

  function show(iteration) {
    query.iteration = iteration;
    return load();
  }

  return { element, show };
}
