import { options } from "../forms/controls.js";
import { fields, pick, sectionOf } from "../forms/fields.js";
import { requestForm } from "../forms/request.js";
import { solverFields, takes } from "../forms/solver.js";
import { titleOf } from "../lib/datasets.js";
import { fill, h } from "../lib/dom.js";
import { seriesColour } from "../lib/plot.js";
import { more } from "../parts/controls.js";
import { card, swatch } from "../parts/layout.js";

const FAMILIAR = ["auto", "lbfgs", "fista", "newton", "coordinate-descent"];
const AT_FIRST = 3;

function otherDatasets({ spec, root, datasets }) {
  const others = datasets.filter(({ id }) => id !== spec.dataset);
  const boxes = others.map(({ id }) => h("input", { type: "checkbox", value: id, onchange }));
  const own = spec.dataset;
  delete spec.datasets;

  function onchange() {
    const ticked = boxes.filter((box) => box.checked).map((box) => box.value);
    Object.assign(
      spec,
      ticked.length ? { dataset: undefined, datasets: [own, ...ticked] } : { dataset: own, datasets: undefined },
    );
    root.changed();
  }

  const list = h(
    ".picks",
    others.map((dataset, at) => h("label.check", boxes[at], titleOf(dataset))),
  );
  return others.length > 0 && more("Also on other datasets, for a performance profile", false, list);
}

function solvers(form) {
  const { known, schema, spec, place, root } = form;
  const entry = sectionOf(options(schema.properties.solvers)[0].items);
  const list = h(".stack");
  let parts = [];

  function untried() {
    const names = [...FAMILIAR, ...known.methods.keys()].filter((name) => takes(known.methods.get(name), spec.problem));
    return names.find((name) => !spec.solvers.some(({ method }) => method === name));
  }

  function change(edit) {
    edit();
    draw();
    root.changed();
  }

  function remove(at) {
    change(() => spec.solvers.splice(at, 1));
    adder.focus();
  }

  function add() {
    change(() => spec.solvers.push({ method: untried() }));
    list.lastChild.querySelector("select").focus();
  }

  function draw() {
    parts = spec.solvers.map((solver, at) => solverFields(known, entry, place(solver, `solvers.${at}`), spec.problem));
    fill(
      list,
      parts.map(({ element }, at) => {
        const title = `Solver ${at + 1}`;
        const remover =
          parts.length > 1 &&
          h(
            "button.button.small",
            { type: "button", "aria-label": `Remove solver ${at + 1}`, onclick: () => remove(at) },
            "Remove",
          );
        return h(
          ".entry.stack",
          { role: "group", "aria-label": title },
          h(".row.spread", h("h3", swatch(seriesColour(at)), title), remover),
          element,
        );
      }),
    );
  }

  const adder = h("button.button", { type: "button", onclick: add }, "Add a solver");
  spec.solvers ??= [];
  while (!spec.solvers.length || (spec.solvers.length < AT_FIRST && untried()))
    spec.solvers.push({ method: untried() });
  draw();
  const shared = pick(schema.properties, ["name", "seeds"]);
  return {
    names: ["solvers", "jobs", "datasets", ...Object.keys(shared)],
    elements: [
      card("Solvers", { about: "They run one at a time, so that none slows another." }, list, h(".row", adder)),
      card("Runs", {}, fields(root, shared), otherDatasets(form)),
    ],
    redraw: () => parts.forEach((part) => part.redraw()),
  };
}

const ROUTE = {
  section: "comparisons",
  noun: "comparison",
  verb: "Run the comparison",
  about: "Run several solvers on one problem, and measure each against the same proven bound.",
  call: "compare",
  shown: "comparison",
  own: solvers,
};

export default (view) => requestForm(view, ROUTE);
