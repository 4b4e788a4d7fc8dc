import { requestForm } from "../forms/request.js";
import { oneSolver } from "../forms/solver.js";

const ROUTE = {
  section: "jobs",
  noun: "job",
  verb: "Submit the job",
  about: "Solve one problem, with a proof of how good the answer is.",
  call: "solve",
  shown: "job.result",
  own: oneSolver,
};

export default (view) => requestForm(view, ROUTE);
