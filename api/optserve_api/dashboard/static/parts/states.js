// What a page shows while it has nothing else: loading, empty and failed.

import { h } from "../lib/dom.js";
import { count, plural, sentence } from "../lib/format.js";

export const loading = () =>
  h(".stack", { role: "status", "aria-label": "Loading" }, h(".bone"), h(".bone"), h(".bone"));

export const blank = (title, text, ...actions) =>
  h(".blank", h("h2", title), h("p", text), actions.length > 0 && h(".row", actions));

export const notice = (tone, title, text) =>
  h(`p.notice.${tone}`, { role: tone === "bad" ? "alert" : null }, title && h("strong", title, " "), text);

export function warnings(texts = []) {
  if (texts.length < 2) return texts.map((text) => notice("warn", "Note:", sentence(text)));
  const items = texts.map((text) => h("li", sentence(text)));
  return h(".notice.warn", h("strong", "Notes"), h("ul", items));
}

/** How far some work has come, if it has said. */
export function tally(progress, noun) {
  if (!progress?.total) return notice("busy", "Starting.");
  const bar = h("progress", { value: progress.done, max: progress.total, "aria-label": "Done so far" });
  return h(
    ".notice.busy.row.spread",
    h("strong", `${count(progress.done)} of ${plural(progress.total, noun)} done.`),
    bar,
  );
}

export function failure(error, section, retry) {
  if (error.status === undefined) console.error(error);
  const missing = error.status === 404;
  const action = missing
    ? h("a.button", { href: `/${section}` }, `All ${section}`)
    : h("button.button", { onclick: retry }, "Try again");
  const title = missing ? "Not found" : "This page could not be shown";
  return h("section.card", { role: "alert" }, blank(title, `${sentence(error.message)}.`, action));
}
