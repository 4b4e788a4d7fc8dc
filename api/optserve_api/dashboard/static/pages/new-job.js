import { fields, omit, pick } from "../forms/fields.js";
import { requestForm } from "../forms/request.js";
import { oneSolver } from "../forms/solver.js";
import { titleOf } from "../lib/datasets.js";
import { fill, h } from "../lib/dom.js";
import { card } from "../parts/layout.js";

const TUNED = { validation: ["linear", "mlp"], path: ["linear"] }; // The kinds that take each.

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
  const tuning = h("div");
  let offered = null;

  function offer() {
    const kind = spec.problem.kind ?? "linear";
    if (kind === offered) return;
    offered = kind;
    const unsuited = Object.keys(rules).filter((name) => !TUNED[name].includes(kind));
    for (const name of unsuited) delete spec[name];
    tuning.hidden = unsuited.length === Object.keys(rules).length;
    fill(tuning, card("Tuning", {}, fields(root, omit(rules, unsuited))));
  }

  return {
    names: [...names, ...Object.keys(rules)],
    elements: [elements, tuning],
    redraw() {
      redraw();
      offer();
    },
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
