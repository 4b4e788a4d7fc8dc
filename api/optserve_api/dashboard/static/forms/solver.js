// One solver: a method that takes the problem, and that method's settings.

import { fill, h } from "../lib/dom.js";
import { more } from "../parts/controls.js";
import { card } from "../parts/layout.js";
import { fields, hasAny, keepOnly, omit, pick } from "./fields.js";

/** Whether the catalog says that this method takes the problem. */
export function takes(method, problem) {
  const penalty = ["l1", "l2"].filter((name) => problem[name] > 0).join("+") || "none";
  const bounded = problem.lower !== undefined || problem.upper !== undefined;
  const given = { kind: "linear", ...problem };
  return method.problems.some(({ penalties, bounds, ...variant }) => {
    const same = Object.entries(variant).every(([name, value]) => (given[name] ?? value) === value);
    return (
      same &&
      (penalties.includes(penalty) || !(given.l1 > 0 || given.l2 > 0 || given.kind === "linear")) &&
      (bounds || !bounded)
    );
  });
}

/** `redraw` is for when the problem has changed, and with it the methods on offer. */
export function solverFields(known, schema, place, problem) {
  const element = h(".stack");
  const solver = place.object;
  const own = { ...place, changed };
  let offered = null;

  function changed(name) {
    if (name === "method") draw().querySelector("select").focus();
    place.changed(name);
  }

  function choices() {
    const suited = [...known.methods.values()]
      .filter((method) => takes(method, problem))
      .map(({ name }) => [name, name]);
    return suited.some(([name]) => name === solver.method)
      ? suited
      : [[solver.method, `${solver.method} (not for this problem)`], ...suited];
  }

  function draw() {
    const { summary, settings } = known.methods.get((solver.method ??= "auto"));
    const first = {
      method: { choices: (offered = choices()), description: summary },
      ...pick(schema.properties, ["label"]),
    };
    const rest = { ...settings.properties, ...omit(schema.properties, Object.keys(first)) };
    keepOnly(solver, Object.keys({ ...first, ...rest }));
    const open = element.querySelector("details")?.open ?? hasAny(solver, rest);
    const top = fields(own, first);
    top.classList.add("pair");
    return fill(element, top, more(`Settings of ${solver.method}`, open, fields(own, rest)));
  }

  return { element: draw(), redraw: () => String(choices()) === String(offered) || draw() };
}

/** The card of a form that has one solver. */
export function oneSolver({ known, schema, spec, place }) {
  const { element, redraw } = solverFields(
    known,
    schema.properties.solver,
    place((spec.solver ??= {}), "solver"),
    spec.problem,
  );
  return { names: ["solver"], elements: card("Solver", {}, element), redraw };
}
