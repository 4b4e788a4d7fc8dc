// Asks a job's index for the nearest neighbours of a point.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { card, table } from "./layout.js";
import { notice } from "./states.js";

export function neighbors(view) {
  const point = h("input.input", { id: "point", required: true, placeholder: "0.5, 1, -2" });
  const k = h("input.input", { id: "k", type: "number", min: 1, value: 5, required: true });
  const answer = h(".stack", { "aria-live": "polite" });

  async function onsubmit(event) {
    event.preventDefault();
    const coordinates = point.value
      .split(/[\s,;[\]]+/)
      .filter(Boolean)
      .map(Number);
    try {
      const { indices, distances } = await post(`/v1/jobs/${view.id}/query`, {
        body: { points: [coordinates], k: k.valueAsNumber },
      });
      const columns = [
        ["Rank", (_, at) => at + 1],
        ["Row", String, ".number"],
        ["Distance", (_, at) => format.number(distances[0][at], 6), ".number"],
      ];
      fill(answer, table("Nearest neighbours", columns, indices[0]));
    } catch (error) {
      fill(answer, notice("bad", null, error.message));
    }
  }

  return card(
    "Find neighbours",
    { about: "Exact, for any k. Rows count from 0." },
    h(
      "form.inline",
      { onsubmit },
      h(".field", h("label", { for: "point" }, "Coordinates"), point),
      h(".field.short", h("label", { for: "k" }, "k"), k),
      h("button.button.primary", "Find"),
    ),
    answer,
  );
}
