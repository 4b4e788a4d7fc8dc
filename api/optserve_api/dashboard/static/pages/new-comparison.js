import { options } from "../forms/controls.js";
import { fields, pick, sectionOf } from "../forms/fields.js";
import { requestForm } from "../forms/request.js";
import { solverFields, takes } from "../forms/solver.js";
import { nameOf, titleOf } from "../lib/datasets.js";
import { fill, h } from "../lib/dom.js";
import { seriesColour } from "../lib/plot.js";
import { more } from "../parts/controls.js";
import { card, swatch } from "../parts/layout.js";

const FAMILIAR = ["auto", "lbfgs", "fista", "newton", "coordinate-descent"];
const AT_FIRST = 3;

// The method that the form put in a solver, as against one that the user chose.
const suggested = new WeakMap();

const idOf = (entry) => entry.dataset ?? entry;

/** An entry of `datasets` is an id or, in a copy, may be an object with a label and a problem of its own. */
function otherDatasets({ spec, root, datasets }) {
  const id = spec.dataset;
  const [first = id, ...earlier] = spec.datasets ?? [];
  const kept = earlier.filter((entry) => entry !== id);
  const unused = datasets.filter((each) => ![id, ...kept.map(idOf)].includes(each.id));
  const others = [
    ...kept.map((entry) => [entry, entry.label ?? nameOf(idOf(entry))]),
    ...unused.map((each) => [each.id, titleOf(each)]),
  ];
  const onchange = () => {
    write();
    root.changed();
  };
  const boxes = others.map((_, at) => h("input", { type: "checkbox", checked: at < kept.length, onchange }));

  function write() {
    const ticked = others.filter((_, at) => boxes[at].checked).map(([entry]) => entry);
    spec.dataset = ticked.length ? undefined : id;
    spec.datasets = ticked.length ? [idOf(first) === id ? first : id, ...ticked] : undefined;
  }

  write();
  const list = h(
    ".picks",
    others.map(([, title], at) => h("label.check", boxes[at], title)),
  );
  return others.length > 0 && more("Also on other datasets, for a performance profile", kept.length > 0, list);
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

  function suggestion() {
    const solver = { method: untried() ?? "auto" };
    suggested.set(solver, solver.method);
    return solver;
  }

  /** Suggestions that the user has left alone give way to others when the problem no longer suits them. */
  function redraw() {
    const stale = (solver) =>
      suggested.get(solver) === solver.method &&
      Object.keys(solver).length === 1 &&
      !takes(known.methods.get(solver.method), spec.problem);
    const count = spec.solvers.length;
    if (!spec.solvers.some(stale)) return parts.forEach((part) => part.redraw());
    spec.solvers = spec.solvers.filter((solver) => !stale(solver));
    fillTo(count);
    draw();
  }

  function fillTo(count) {
    while (!spec.solvers.length || (spec.solvers.length < count && untried())) spec.solvers.push(suggestion());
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
    change(() => spec.solvers.push(suggestion()));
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
  if (!spec.solvers) {
    spec.solvers = spec.solver ? [spec.solver] : []; // That of a job, which others are to be compared with.
    delete spec.solver;
    fillTo(AT_FIRST);
  }
  draw();
  const shared = pick(schema.properties, ["name", "seeds"]);
  return {
    names: ["solvers", "jobs", "datasets", ...Object.keys(shared)],
    elements: [
      card("Solvers", { about: "They run one at a time, so that none slows another." }, list, h(".row", adder)),
      card("Runs", {}, fields(root, shared), otherDatasets(form)),
    ],
    redraw,
  };
}

const ROUTE = {
  section: "comparisons",
  noun: "comparison",
  verb: "Run the comparison",
  about: "Run several solvers on one problem, and measure each against the same proven bound.",
  call: "compare",
  shown: '[each["label"] for each in comparison.ranking]',
  own: solvers,
};

export default (view) => requestForm(view, ROUTE);
