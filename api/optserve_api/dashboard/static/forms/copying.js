// A form can begin from the request of an earlier job or comparison.

import { get } from "../lib/api.js";
import { omit, pick, sectionOf } from "./fields.js";

/** A copy without what is null or the default, such as a stored request has filled in. */
export function stated(object, ...schemas) {
  const rules = Object.assign({}, ...schemas.map((schema) => schema?.properties));
  const differs = ([name, value]) =>
    name in rules && value !== null && JSON.stringify(value) !== JSON.stringify(rules[name].default ?? {});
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
  const contender = async (label) => {
    const job = await get(`/v1/jobs/${runs.find((run) => run.label === label).job}`);
    const { seed, ...solver } = solverOf(job, known);
    const placed = job.pool !== "cpu" && { pool: job.pool, nodes: job.nodes, partition: job.partition };
    return { ...solver, ...placed, ...(!label.startsWith(solver.method) && { label }) };
  };
  const seeds = new Set(runs.map(({ seed }) => seed)).size;
  return { solvers: await Promise.all(labels.map(contender)), ...(seeds > 1 && { seeds }) };
}

/** The fields of `schema` that the `job` or `comparison` in the query had. */
export async function copied(query, known, schema) {
  const noun = ["job", "comparison"].find((name) => query.has(name));
  if (!noun) return {};
  const source = await get(`/v1/${noun}s/${encodeURIComponent(query.get(noun))}`);
  const { properties } = schema;
  // A form that takes no path begins at the penalty that the path chose.
  const problem = { ...source.problem, ...(!properties.path && pick(source.result?.path ?? {}, ["l1", "l2"])) };
  const one = (solver) => (properties.solvers ? { solvers: [solver] } : { solver });
  return {
    ...stated(source, { properties: omit(properties, ["webhook", "datasets", "accuracies"]) }),
    problem: stated(problem, sectionOf(properties.problem), known.kinds.get(problem.kind).fields),
    ...(source.path && properties.path && { path: stated(source.path, sectionOf(properties.path)) }),
    stop: stated(source.stop, sectionOf(properties.stop)),
    ...(noun === "job" ? one(solverOf(source, known)) : await contenders(source, known)),
  };
}
