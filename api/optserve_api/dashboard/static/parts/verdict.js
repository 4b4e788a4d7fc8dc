// How good a job's answer is, in words and in figures.

import * as format from "../lib/format.js";
import { solveSeconds, standing } from "./jobs.js";
import { figures, toneOf } from "./layout.js";
import { notice, tally, warnings } from "./states.js";

const HEADLINES = {
  optimal: "Proven optimal.",
  stationary: "A stationary point.",
  unbounded: "Unbounded.",
  diverged: "The method diverged.",
};

// What the objective and the lower bound are, with a remark, where they have names of their own.
const ENDS = {
  enclosing_ball: [
    ["Radius", "of a ball that holds every point"],
    ["Lower bound", "no smaller ball does"],
  ],
  max_margin: [
    ["Upper bound", "no margin is wider"],
    ["Margin", "the widest that was found"],
  ],
  game: [
    ["Value at most", "the column player's guarantee"],
    ["Value at least", "the row player's guarantee"],
  ],
};

export function verdict({ problem, state, error, waiting, progress, result, attempt }) {
  // A message may begin with a method's name, which stays as it is written.
  const told = ({ message, method }) => (message.startsWith(`${method} `) ? message : format.sentence(message));
  const outcome = result && notice(toneOf(result.outcome), HEADLINES[result.outcome] ?? "Stopped early.", told(result));
  const recovery = result?.resumed_from ? `went on from iteration ${result.resumed_from}` : "went back to the queue";
  return [
    error && notice("bad", "The job could not run.", format.sentence(error)),
    state === "running" && progress?.total > 0 && tally(progress, "fit"),
    waiting && notice("quiet", "Waiting.", format.sentence(waiting)),
    state === "cancelled" && !result && notice("quiet", "Cancelled", "before it had stored an iterate."),
    attempt > 1 &&
      notice("quiet", `Attempt ${attempt}.`, `An earlier one was cut short, and the job ${recovery}.`),
    problem.kind === "neighbors" && result?.converged
      ? notice("good", "The index is ready.", "Its answers are exact.")
      : outcome,
    warnings(result?.warnings),
  ];
}

export function keyFigures(job) {
  const now = standing(job);
  const [upper, lower] = ENDS[job.problem.kind] ?? [
    ["Objective", job.result ? "of the best iterate" : "of the latest iterate"],
    ["Lower bound", "no objective is smaller"],
  ];
  const proven = (now.gradient_norm ?? null) === null;
  return figures([
    proven
      ? ["Proven gap", format.gap(now.gap), `tolerance ${format.gap(job.stop.tolerance)}`]
      : ["Gradient norm", format.gap(now.gradient_norm), "not convex, so there is no bound"],
    [upper[0], format.number(now.objective, 8), upper[1]],
    proven
      ? [lower[0], format.number(now.lower_bound, 8), lower[1]]
      : ["Least curvature", format.number(now.least_curvature, 3), "the Hessian's least eigenvalue"],
    ["Solve time", format.seconds(solveSeconds(job)), format.plural(now.iterations ?? now.iteration ?? 0, "iteration")],
  ]);
}
