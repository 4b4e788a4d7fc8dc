import { fields, pick } from "../forms/fields.js";
import { requestForm } from "../forms/request.js";
import { oneSolver } from "../forms/solver.js";
import { titleOf } from "../lib/datasets.js";
import { card } from "../parts/layout.js";

function solverAndTuning(form) {
  const { schema, spec, root, datasets } = form;
  const { names, elements, redraw } = oneSolver(form);
  const rules = pick(schema.properties, ["validation", "path"]);
  const others = datasets
    .filter(({ id }) => id !== spec.dataset || id === spec.validation)
    .map((each) => [each.id, titleOf(each)]);
  rules.validation = {
    ...rules.validation,
    label: "Validation set",
    description: "Another dataset, on which the fit is scored.",
    choices: [[undefined, "none"], ...others],
  };
  rules.path = { ...rules.path, label: "Regularisation path, with cross-validation if you give folds" };
  return {
    names: [...names, ...Object.keys(rules)],
    elements: [elements, card("Tuning", {}, fields(root, rules))],
    redraw,
  };
}

const ROUTE = {
  section: "jobs",
  noun: "job",
  verb: "Submit the job",
  about: "Solve one problem, with a proof of how good the answer is.",
  call: "solve",
  shown: "job.result",
  own: solverAndTuning,
};

export default (view) => requestForm(view, ROUTE);
