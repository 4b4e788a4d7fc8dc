// Giving a job that has stopped a new budget.

import { fields, pick } from "../forms/fields.js";
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { action, more } from "./controls.js";

export function continuation(view, job, known) {
  const { state, result, path, problem } = job;
  if (!["finished", "cancelled"].includes(state) || path || problem.kind === "neighbors") return null;
  const tolerance = (result?.gradient_norm ?? null) === null ? "tolerance" : "gradient_tolerance";
  const stop = { [tolerance]: job.stop[tolerance] };
  const rules = pick(known.schema("StopSpec").properties, [tolerance, "max_seconds", "max_iterations"]);

  async function submit() {
    const next = await post(`/v1/jobs/${job.id}/continue`, { body: { stop } });
    view.go(`/jobs/${next.id}`);
  }

  return h(
    "section.card.writes",
    more(
      result?.converged ? "Go on to a smaller tolerance" : "Go on with a new budget",
      !result?.converged,
      fields({ object: stop, path: "stop", changed() {} }, rules),
      h(".row", action("Continue", submit)),
    ),
  );
}
