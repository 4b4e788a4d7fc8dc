// Labelled inputs for the fields of a schema. They write straight into an object of the request.

import { fill, h, uniqueId } from "../lib/dom.js";
import { fieldName } from "../parts/layout.js";
import { control, isSwitch, options } from "./controls.js";

/** A description, in which `code` stands between backticks. */
const prose = (text = "") => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export const pick = (rules, names) =>
  Object.fromEntries(names.filter((name) => name in rules).map((name) => [name, rules[name]]));
export const omit = (rules, names) =>
  Object.fromEntries(Object.entries(rules).filter(([name]) => !names.includes(name)));

/** Drops the fields that are no longer on offer. */
export function keepOnly(object, names) {
  for (const name of Object.keys(object)) if (!names.includes(name)) delete object[name];
}

/** The schema of an object, also where something else may stand in its place. */
export const sectionOf = (rule) => options(rule).find((option) => option.properties);

export const hasAny = (object, rules) => Object.keys(rules).some((name) => object[name] !== undefined);

/**
 * A `place` has the `object` to write to, its `path` in the request, the dataset's `columns`, and `changed`,
 * which is called with a field's name. Beside its schema, a rule may have a `label`, `choices`, `needed` and `ofColumns`.
 */
export function field(place, name, rule) {
  const [id, path] = [uniqueId(), [place.path, name].filter(Boolean).join(".")];
  const label = rule.label ?? fieldName(name);

  function set(value) {
    if (value === undefined) delete place.object[name];
    else place.object[name] = value;
    place.changed(name);
  }

  const section = sectionOf(rule);
  const help = h("small", { id: `${id}-help` }, prose(rule.description ?? section?.description));
  const attributes = { id, "data-field": path, "aria-describedby": help.id, required: rule.needed };
  if (section) return optionalSection({ ...place, path }, section, place.object[name], set, attributes, label, help);
  const input = control(attributes, rule, place.object[name], set, place.columns);
  if (isSwitch(rule)) return h(".field", h("label.check", input, label), help);
  input.querySelector("summary")?.setAttribute("aria-label", label);
  return h(".field", h("label", { for: id }, label), input, help);
}

export const fields = (place, rules) =>
  h(
    ".fields",
    Object.entries(rules).map(([name, rule]) => field(place, name, rule)),
  );

/** A box to tick, which then shows fields of its own. */
function optionalSection(place, schema, value, set, attributes, label, help) {
  const inner = h("div");
  const draw = (object) =>
    fill(inner, object && fields({ ...place, object, changed: () => set(object) }, schema.properties));

  function onchange({ target }) {
    const object = target.checked ? {} : undefined;
    draw(object);
    set(object);
  }

  draw(value);
  return h(
    ".field.wide",
    h("label.check", h("input", { ...attributes, type: "checkbox", checked: Boolean(value), onchange }), label),
    help,
    inner,
  );
}
