// The problem: its kind, the fields of that kind, and the roles of the columns.

import { fill, h } from "../lib/dom.js";
import { more } from "../parts/controls.js";
import { namesColumns } from "./controls.js";
import { fields, hasAny, keepOnly, omit, pick } from "./fields.js";

const FIRST_SHOWN = 4; // Of a kind's own fields.
const KERNEL_SETTINGS = { polynomial: ["degree", "constant"], gaussian: ["bandwidth"] };

function lossFor({ type, distinct, levels } = {}) {
  return (distinct ?? levels) === 2 ? "logistic" : type === "text" ? "softmax" : "squared";
}

/** A first guess, which the form shows and the user changes. */
export function guess({ state, table, vectors, classes, rows }) {
  if (table.length) return { loss: lossFor(table.at(-1)), target: table.at(-1).name };
  if (state === "ready" && !vectors.length) return { kind: "enclosing_ball" };
  // With no penalty, a rare column can often separate some rows, and then there is no minimum.
  return classes === 2 ? { loss: "logistic", l2: Number((1 / rows).toPrecision(1)) } : { loss: "squared" };
}

/** `table` describes the dataset's columns. */
export function problemFields(known, schema, place, table) {
  const element = h(".stack");
  const problem = place.object;
  const lossSettings = (name) => Object.keys(known.losses.get(name)?.settings.properties ?? {});
  const own = { ...place, changed };

  const suited = () => lossFor(table.find(({ name }) => name === problem.target));
  let guessed = suited();

  function changed(name) {
    if (name === "kind") problem.target = kind().target ? (problem.target ?? place.columns.at(-1)) : undefined;
    if (name === "kind" || name === "target") followTarget();
    if (["kind", "loss", "kernel"].includes(name)) draw(name);
    place.changed(name);
  }

  /** A loss that was guessed from the target changes with it. */
  function followTarget() {
    if (!place.columns.includes(problem.target)) return;
    const before = guessed;
    guessed = suited();
    if (problem.loss !== before || guessed === before) return;
    problem.loss = guessed;
    draw("target");
  }

  const kind = () => known.kinds.get(problem.kind ?? schema.properties.kind.default);

  function draw(focused) {
    const {
      summary,
      fields: { properties, required = [] },
      target,
    } = kind();
    const others = [...known.losses.keys()]
      .flatMap(lossSettings)
      .filter((name) => !lossSettings(problem.loss).includes(name));
    const unused = Object.values(omit(KERNEL_SETTINGS, [problem.kernel])).flat();
    const rules = structuredClone(omit(properties, properties.loss ? others : properties.kernel ? unused : []));
    for (const name of required.filter((name) => rules[name].enum)) {
      rules[name].needed = true;
      if (!rules[name].enum.includes(problem[name]))
        problem[name] = rules[name].enum.includes(guessed) ? guessed : rules[name].enum[0];
    }
    if (rules.loss) rules.loss.description = known.losses.get(problem.loss)?.summary;

    const { kind: kindRule, ...shared } = schema.properties;
    const choices = [...known.kinds.keys()].map((name) => [name === kindRule.default ? undefined : name, name]);
    const first = {
      kind: { choices, description: summary },
      ...pick(rules, ["loss"]),
      ...(target &&
        place.columns.length > 0 && { target: { ...shared.target, description: "The column to predict." } }),
      ...pick(rules, Object.keys(rules).slice(0, FIRST_SHOWN + lossSettings(problem.loss).length)),
    };
    const rest = omit({ ...rules, ...shared }, Object.keys(first));
    const roles = pick(
      rest,
      Object.keys(rest).filter((name) => namesColumns(rest[name])),
    );
    const fold = (title, some) => Object.keys(some).length > 0 && more(title, hasAny(problem, some), fields(own, some));
    keepOnly(problem, Object.keys({ ...first, ...rest }));
    fill(
      element,
      fields(own, first),
      fold("Roles of columns", roles),
      fold("More about the problem", omit(rest, Object.keys(roles))),
    );
    const input = element.querySelector(`[data-field="problem.${focused}"]`);
    input?.focus();
    input?.setSelectionRange?.(input.value.length, input.value.length); // It may be half typed.
  }

  draw();
  return element;
}
