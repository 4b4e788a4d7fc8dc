// The cards beside a job's plots: its times, its statistics, its work, its exports and its request.

import { stated } from "../forms/copying.js";
import { nameOf } from "../lib/datasets.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { downloadButton } from "./controls.js";
import { HELD_OUT, metricName } from "./held-out.js";
import { methodOf } from "./jobs.js";
import { card, entries, facts } from "./layout.js";
import { timings } from "./timings.js";

const EXPORTS = { json: "JSON", sql: "SQL", parquet: "Parquet" };
const COUNTS = {
  rows: "Rows used",
  rows_without_target: "Left out for no target",
  rows_with_gaps: "Left out for gaps",
  filled: "Gaps filled with the mean",
  missing_levels: "Gaps taken as a level",
};

function run(job) {
  const { reason, counters, device, relatedness } = job.result ?? {};
  return card(
    "The run",
    {},
    reason && h("p.soft", format.sentence(reason)),
    facts([
      ["Method", methodOf(job)],
      job.comparison && ["Part of", h("a", { href: `/comparisons/${job.comparison}` }, "a comparison")],
      job.parent && ["Continues", h("a", { href: `/jobs/${job.parent}` }, "an earlier job")],
      ["Pool", job.nodes > 1 ? `${job.pool}, ${job.nodes} nodes` : job.pool],
      job.priority !== 0 && ["Priority", String(job.priority)],
      device && device !== job.pool && ["Device", device],
      ...Object.entries(counters ?? {}).map(
        ([name, count]) => count > 0 && !name.startsWith(HELD_OUT) && [format.words(name), format.number(count, 3)],
      ),
      relatedness > 0 && ["Relatedness", format.number(relatedness)],
      ["Submitted", format.moment(job.created_at)],
    ]),
  );
}

/** The statistics of a fit, and what became of the rows that had gaps. */
function fit({ deviance, null_deviance, dispersion, data, validation }) {
  const explained = deviance >= 0 &&
    null_deviance > 0 && ["Deviance explained", `${format.number(100 * (1 - deviance / null_deviance), 3)}%`];
  const total = (counts) =>
    typeof counts === "number" ? counts : Object.values(counts ?? {}).reduce((a, b) => a + b, 0);
  const counted = Object.entries(COUNTS).map(
    ([name, title]) => total(data?.[name]) > 0 && [title, format.count(total(data[name]))],
  );
  const held = Object.entries(validation ?? {}).map(([name, score]) => [
    `Validation ${metricName(name)}`,
    format.number(score),
  ]);
  const items = [
    ...entries({ deviance, null_deviance }),
    explained,
    ...entries({ dispersion }),
    ...held,
    ...counted,
  ].filter(Boolean);
  return items.length > 1 && card("The fit", {}, facts(items));
}

export function request(job, known) {
  const {
    dataset,
    solver: { method, ...settings },
  } = job;
  const problem = stated(job.problem, known.schema("ProblemSpec"), known.kinds.get(job.problem.kind)?.fields);
  const rest = {
    ...stated(settings, known.schema("SolverSpec"), known.methods.get(method)?.settings),
    ...stated(job.stop, known.schema("StopSpec")),
  };
  const link = h("a", { href: `/datasets/${dataset}` }, nameOf(dataset));
  return card(
    "The request",
    { about: "Apart from its defaults." },
    facts([
      ["Dataset", link],
      ...entries(problem),
      ...entries(job.path && stated(job.path, known.schema("PathSpec"))),
      ...entries(rest),
    ]),
  );
}

function downloads({ id, problem }, known) {
  const file = (label, part, ending, query) =>
    downloadButton(label, `/v1/jobs/${id}/${part}`, () => query, `${id}.${ending}`);
  if (!known.kinds.get(problem.kind)?.target)
    return card("Export", {}, h(".row", file("Solution as JSON", "solution", "json")));
  // Only JSON can hold a model that has no coefficient for each feature.
  const linear = problem.kind !== "mlp" && (problem.kernel ?? "linear") === "linear";
  const buttons = Object.entries(EXPORTS)
    .filter(([ending]) => linear || ending === "json")
    .map(([ending, label]) => file(label, "export", ending, { format: ending }));
  return card("Export", { about: "A model that predicts without this server." }, h(".row", buttons));
}

export function details(job, known) {
  const { result } = job;
  return [
    result && [timings(result.timings), fit(result)],
    run(job),
    result && downloads(job, known),
    request(job, known),
  ];
}
