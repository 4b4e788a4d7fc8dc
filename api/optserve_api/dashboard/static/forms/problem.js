// The problem: its kind, the fields of that kind, and the roles of the columns.

import { fill, h } from "../lib/dom.js";
import { more } from "../parts/controls.js";
import { namesColumns } from "./controls.js";
import { fields, hasAny, keepOnly, omit, pick } from "./fields.js";

const FIRST_SHOWN = 4; // Of a kind's own fields.

/** A first guess, which the form shows and the user changes. */
export function guess({ state, table, vectors, classes }) {
  if (state === "ready" && !table.length && !vectors.length) return { kind: "enclosing_ball" };
  const last = table.at(-1);
  const count = last ? (last.distinct ?? last.levels) : classes;
  const loss = count === 2 ? "logistic" : last?.type === "text" ? "softmax" : "squared";
  return { loss, ...(last && { target: last.name }) };
}

export function problemFields(known, schema, place) {
  const element = h(".stack");
  const problem = place.object;
  const lossSettings = (name) => Object.keys(known.losses.get(name)?.settings.properties ?? {});
  const own = { ...place, changed };

  function changed(name) {
    if (name === "kind") problem.target = kind().target ? (problem.target ?? place.columns.at(-1)) : undefined;
    if (name === "kind" || name === "loss") draw(name);
    place.changed(name);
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
    const rules = structuredClone(properties.loss ? omit(properties, others) : properties);
    for (const name of required.filter((name) => rules[name].enum)) {
      rules[name].needed = true;
      problem[name] ??= rules[name].enum.includes("squared") ? "squared" : rules[name].enum[0];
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
    element.querySelector(`[data-field="problem.${focused}"]`)?.focus();
  }

  draw();
  return element;
}
