// A form can begin from the request of an earlier job or comparison.

import { get } from "../lib/api.js";
import { learnNames, nameOf } from "../lib/datasets.js";
import { omit, pick, sectionOf } from "./fields.js";

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** A copy without what is null or the default, such as a stored request has filled in. */
export function stated(object, ...schemas) {
  const rules = Object.assign({}, ...schemas.map((schema) => schema?.properties));
  const differs = ([name, value]) => name in rules && value !== null && !same(value, rules[name].default ?? {});
  return Object.fromEntries(Object.entries(object).filter(differs));
}

function solverOf({ solver }, known) {
  const start = solver.start?.job ? solver.start : null; // Values that were given are not in the reply.
  return {
    method: solver.method,
    ...stated({ ...solver, start }, known.schema("SolverSpec"), known.methods.get(solver.method)?.settings),
  };
}

/** A comparison's solvers, from the first job of each. */
async function contenders({ labels, runs }, known) {
  const seedsOf = (label) => [...new Set(runs.filter((run) => run.label === label).map(({ seed }) => seed))];
  const written = (seeds) =>
    same(seeds, [0]) ? {} : { seeds: seeds.every((seed, at) => seed === at) ? seeds.length : seeds };
  const shared = labels.every((label) => same(seedsOf(label), seedsOf(labels[0])));

  async function contender(label) {
    const job = await get(`/v1/jobs/${runs.find((run) => run.label === label).job}`);
    const { seed, ...solver } = solverOf(job, known);
    const placed = job.pool !== "cpu" && { pool: job.pool, device: job.device, nodes: job.nodes, partition: job.partition };
    // A label that lists settings was made by the server, and would be wrong once they are edited.
    const made = label === solver.method || (label.startsWith(solver.method) && label.includes("="));
    return { ...solver, ...placed, ...(!made && { label }), ...(!shared && written(seedsOf(label))) };
  }
  return { solvers: await Promise.all(labels.map(contender)), ...(shared && written(seedsOf(labels[0]))) };
}

/** A comparison's several datasets, each with what sets it apart from the first. */
async function cases({ datasets, problem: first }) {
  await learnNames(datasets.map(({ dataset }) => dataset));
  return datasets.map(({ dataset, name, problem }) => {
    const own = Object.entries(problem).filter(([field, value]) => !same(value, first[field]));
    const apart = {
      ...(name !== nameOf(dataset) && { label: name }),
      ...(own.length > 0 && { problem: Object.fromEntries(own) }),
    };
    return Object.keys(apart).length ? { dataset, ...apart } : dataset;
  });
}

/** The fields of `schema` that the `job` or `comparison` in the query had. */
export async function copied(query, known, schema) {
  const noun = ["job", "comparison"].find((name) => query.has(name));
  if (!noun) return {};
  const source = await get(`/v1/${noun}s/${encodeURIComponent(query.get(noun))}`);
  const { properties } = schema;
  // A form that takes no path begins at the penalty that the path chose.
  const problem = { ...source.problem, ...(!properties.path && pick(source.result?.path ?? {}, ["l1", "l2"])) };
  return {
    ...stated(source, { properties: omit(properties, ["webhook", "datasets", "accuracies"]) }),
    problem: stated(problem, sectionOf(properties.problem), known.kinds.get(problem.kind).fields),
    ...(source.path && properties.path && { path: stated(source.path, sectionOf(properties.path)) }),
    stop: stated(source.stop, sectionOf(properties.stop)),
    ...(noun === "job" ? { solver: solverOf(source, known) } : await contenders(source, known)),
    ...(source.datasets?.length > 1 && { datasets: await cases(source) }),
  };
}
