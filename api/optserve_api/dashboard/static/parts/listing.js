// A list of a resource: a page at a time, and kept fresh.

import { get } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { hasEnded, latest, repeat } from "../lib/live.js";
import { table } from "./layout.js";

const PAGE = 25;
const IDLE_TICKS = 5; // With nothing under way, it is read this much more rarely.

/** `query` and `empty` are functions, and `prepare` fetches what the columns need for some items. */
export async function listing(view, { label, path, columns, empty, query = () => ({}), prepare = () => {} }) {
  const element = h("section.card.flush");
  let cursors = [];
  let items = [];

  const load = latest(async () => {
    const page = await get(path, { query: { ...query(), limit: PAGE, after: cursors.at(-1) }, signal: view.signal });
    await prepare((items = page.items));
    const turner = (text, usable, turn) =>
      h("button.button.small", { disabled: !usable, "data-next": page.next, onclick: () => restart(turn()) }, text);
    const pager = h(
      "footer.row.spread",
      h("small", `Page ${cursors.length + 1}`),
      h(
        ".row",
        turner("Previous", cursors.length, () => cursors.slice(0, -1)),
        turner("Next", page.next, () => [...cursors, page.next]),
      ),
    );
    refill(element, items.length ? table(label, columns, items) : empty(), (page.next || cursors.length > 0) && pager);
  });

  function restart(from = []) {
    cursors = from;
    return load().catch(view.fail);
  }

  await load();
  let ticks = 0;
  repeat(view, 1, async () => {
    if (++ticks % IDLE_TICKS === 0 || !items.every(hasEnded)) await load();
  });
  return { element, restart };
}
