// The pieces that pages are laid out with.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";

/** `within` is the section that the page belongs to, and `id` that of the thing shown. */
export function heading(title, { within, id, status, about, actions } = {}) {
  const crumbs =
    within && h(".crumbs", h("a", { href: `/${within}` }, format.words(within)), id && [" / ", h("code", id)]);
  const text = h("div", crumbs, h(".row", h("h1", title), status), about && h("p.soft", about));
  return h("header.heading", text, actions && h(".row", actions));
}

/** A `flush` card has no padding, for a table. */
export function card(title, { about, tools, flush } = {}, ...body) {
  const text = h("div", h("h2", title), about && h("small", about));
  return h(
    `section.card${flush ? ".flush" : ""}`,
    { "aria-label": title },
    h("header.row.spread", text, tools && h(".row", tools)),
    body,
  );
}

/** Large numbers side by side, each `[name, value, remark]`. */
export const figures = (items) =>
  h(
    "dl.figures",
    items
      .filter(Boolean)
      .map(([name, value, remark]) => h("div", h("dt", name), h("dd", value, remark && h("small", remark)))),
  );

/** A list of `[name, value]`. */
export const facts = (items) =>
  h(
    "dl.facts",
    items.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

/** The fields of a reply that hold something, as items for `facts`. */
export const entries = (object) =>
  Object.entries(object ?? {})
    .map(([name, value]) => [fieldName(name), format.value(value ?? "")])
    .filter(([, text]) => text !== "");

export const fieldName = (name) =>
  format
    .words(name)
    .replace(/^L([12])$/, "l$1 penalty")
    .replace(/^L([12]) /, "l$1 ");

export const swatch = (colour) => h("span.swatch", { style: { "--colour": colour } });

export const when = (text) => h("time.soft", { datetime: text, title: format.moment(text) }, format.ago(text));

export const tags = (labels) => Object.entries(labels ?? {}).map(([name, value]) => h("span.tag", `${name}=${value}`));

const TONES = {
  good: ["optimal", "stationary", "ready", "finished", "up"],
  busy: ["running", "parsing", "cancelling"],
  quiet: ["queued", "cancelled", "idle"],
  bad: ["failed", "diverged", "unbounded"],
};

export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "warn";
export const badge = (word) => h(`span.badge.${toneOf(word)}`, format.words(word));

/** Each column is `[title, item => content, classes]`. */
export function table(label, columns, items) {
  const shown = columns.filter(Boolean);
  const head = h(
    "tr",
    shown.map(([title, , classes = ""]) => h(`th${classes}`, { scope: "col" }, title)),
  );
  const row = (item, at) =>
    h(
      "tr",
      shown.map(([, cell, classes = ""]) => h(`td${classes}`, cell(item, at))),
    );
  return h(".scroll", h("table", { "aria-label": label }, h("thead", head), h("tbody", items.map(row))));
}
