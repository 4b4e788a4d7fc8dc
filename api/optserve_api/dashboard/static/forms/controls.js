// An input for a value of any JSON schema. Each calls `set` with the value, or with undefined for the default.

import { fill, h, uniqueId } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { select } from "../parts/controls.js";

const MOST_LISTED = 300; // Of the columns, of which a table may have many thousands.

/** The forms that a value may take, other than null. */
export const options = (rule) =>
  (rule.anyOf && !rule.type
    ? rule.anyOf.flatMap(options)
    : [rule.type].flat().map((type) => ({ ...rule, type }))
  ).filter(({ type }) => type !== "null");

const types = (rule) => [...new Set(options(rule).map(({ type }) => type))].sort().join(" ");
const isColumn = (rule) => types(rule) === "integer string";
const isColumns = (rule) => options(rule).some(({ items }) => items && isColumn(items));
export const namesColumns = (rule) => isColumn(rule) || isColumns(rule);
export const isSwitch = (rule) => rule.type === "boolean";

function parse(given, rule) {
  if (types(rule) === "string") return given;
  const text = given.trim();
  const list = options(rule).find(({ type }) => type === "array");
  if (types(rule) === "object" && !text.startsWith("{")) {
    const pairs = text.split(",").map((pair) => pair.split(/=(.*)/, 2).map((part) => part.trim()));
    return Object.fromEntries(
      pairs.map(([name, value = ""]) => [name, parse(value, options(rule)[0].additionalProperties ?? {})]),
    );
  }
  if (list && !/^[[{]/.test(text) && (types(rule) === "array" || text.includes(","))) {
    return text
      .split(",")
      .map((part) => part.trim())
      .filter(Boolean)
      .map((part) => parse(part, list.items ?? {}));
  }
  if (text && Number.isFinite(Number(text))) return Number(text);
  try {
    return JSON.parse(text, (_, value) => (value === Infinity || value === -Infinity ? String(value) : value));
  } catch {
    return text; // The server says what is wrong with it.
  }
}

function write(value) {
  if (typeof value === "number" && value && Math.abs(value) < 1e-3) return value.toExponential();
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "");
}

function text(attributes, rule, value, set) {
  const hint = types(rule) === "object" ? "name=value, …" : types(rule) === "array" ? "a, b, …" : "default";
  const placeholder = write(rule.default ?? hint).replace(/^\[(.*)\]$/, "$1");
  const oninput = ({ target }) => set(target.value ? parse(target.value, rule) : undefined);
  return h("input.input", {
    ...attributes,
    value: write(value),
    placeholder,
    autocomplete: "off",
    spellcheck: "false",
    oninput,
  });
}

function choice(attributes, rule, values, value, set, unset) {
  const fixed = rule.default ?? undefined;
  const choices = values.map((each) => [each === fixed ? undefined : each, format.value(each)]);
  if (value !== undefined && !values.includes(value)) choices.push([value, format.value(value)]);
  const blank = fixed === undefined && !attributes.required ? [[undefined, unset]] : [];
  return select(attributes, [...blank, ...choices], value === fixed ? undefined : value, set);
}

function matching(names, text) {
  return names.filter((name) => String(name).toLowerCase().includes(text.toLowerCase())).slice(0, MOST_LISTED);
}

/** One of too many columns for a list: its name is typed, and completed. */
function completed(attributes, columns, value, set) {
  const list = h("datalist", { id: uniqueId() });
  const offer = () => fill(list, ...matching(columns, input.value).map((name) => h("option", { value: name })));
  function oninput() {
    offer();
    set(input.value || undefined);
  }
  const input = h("input.input", { ...attributes, list: list.id, value, placeholder: "none", onfocus: offer, oninput });
  return h("div", input, list);
}

/** Boxes to tick, made when they are first shown. */
function several(attributes, columns, value, set) {
  const chosen = new Set(value);
  const [summary, boxes] = [h("summary.input", attributes), h(".picks")];
  const draw = () => fill(boxes, matching([...new Set([...columns, ...chosen])], search.value).map(box));
  const search = h("input.input", {
    type: "search",
    "aria-label": "Find a column",
    placeholder: `Find among ${format.count(columns.length)}`,
    oninput: draw,
    onkeydown: (event) => event.key === "Enter" && event.preventDefault(), // It would submit the form.
  });
  const summarise = () => fill(summary, chosen.size ? [...chosen].join(", ") : "none chosen");

  function tick(name, on) {
    if (on) chosen.add(name);
    else chosen.delete(name);
    summarise();
    set(chosen.size ? [...chosen] : undefined);
  }

  const box = (name) =>
    h(
      "label.check",
      h("input", { type: "checkbox", checked: chosen.has(name), onchange: ({ target }) => tick(name, target.checked) }),
      name,
    );
  summarise();
  return h("details", { ontoggle: draw }, summary, columns.length > MOST_LISTED && search, boxes);
}

/** `columns` are the names of the dataset's, if it is a table. */
export function control(attributes, rule, value, set, columns = []) {
  if (isSwitch(rule)) {
    const onchange = ({ target }) => set(target.checked === rule.default ? undefined : target.checked);
    return h("input", { ...attributes, type: "checkbox", checked: value ?? rule.default, onchange });
  }
  if (rule.choices) return select(attributes, rule.choices, value, set);
  if (columns.length > MOST_LISTED && isColumn(rule)) return completed(attributes, columns, value, set);
  if (columns.length && isColumn(rule)) return choice(attributes, rule, columns, value, set, "none");
  if (columns.length && (isColumns(rule) || rule.ofColumns)) return several(attributes, columns, value, set);
  const listed = options(rule).map((option) =>
    option.type === "boolean" ? [true, false] : (option.enum ?? rule.enum),
  );
  if (listed.every(Boolean)) return choice(attributes, rule, listed.flat(), value, set, "default");
  return text(attributes, rule, value, set);
}
