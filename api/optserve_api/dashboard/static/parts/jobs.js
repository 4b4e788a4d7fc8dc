// How a job, or anything else that has a problem, is named in lists and headings.

import { nameOf } from "../lib/datasets.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, tags, when } from "./layout.js";

const problemName = ({ kind, loss }) => (loss ? format.words(loss) : kind === "mlp" ? "MLP" : format.words(kind));
export const titleOf = ({ problem, dataset, path }) =>
  `${problemName(problem)}${path ? " path" : ""} on ${nameOf(dataset)}`;

export const comparisonTitle = ({ name, problem, datasets }) =>
  name ?? `${problemName(problem)} on ${datasets.length > 1 ? `${datasets.length} datasets` : datasets[0].name}`;

export const penalties = (problem) =>
  ["l2", "l1"]
    .filter((name) => problem[name])
    .map((name) => `${name} = ${format.number(problem[name])}`)
    .join(", ");

/** The latest figures of a job. */
export const standing = (job) => job.result ?? job.progress ?? {};
export const solveSeconds = (job) => job.result?.timings.solve ?? job.progress?.seconds;

export function status({ state, cancel_requested, result }) {
  if (state === "running" && cancel_requested) return badge("cancelling");
  return badge(state === "finished" && result?.outcome ? result.outcome : state);
}

export function methodOf(job) {
  const [asked, ran = asked] = [job.solver.method, standing(job).method];
  return ran === asked ? asked : [h("span.soft", `${asked} → `), ran];
}

export const JOB_COLUMNS = [
  [
    "Job",
    (job) => [
      h("a.main", { href: `/jobs/${job.id}` }, titleOf(job)),
      h("small.narrow", methodOf(job)),
      h("small", penalties(job.problem), " ", job.comparison && h("span.tag", "in a comparison"), tags(job.labels)),
    ],
    ".text",
  ],
  ["Method", methodOf, ".optional"],
  [
    "Status",
    (job) => [status(job), standing(job).gap > 0 && h("small.narrow", `gap ${format.gap(standing(job).gap)}`)],
  ],
  ["Gap", (job) => format.gap(standing(job).gap), ".number.optional"],
  ["Solve time", (job) => format.seconds(solveSeconds(job)), ".number.optional"],
  ["Submitted", (job) => when(job.created_at), ".number.optional"],
];
