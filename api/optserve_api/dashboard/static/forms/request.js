// The form for anything that is asked of a dataset: a job, a comparison or a batch.

import { get, pause, post } from "../lib/api.js";
import { catalog } from "../lib/catalog.js";
import { recentDatasets, titleOf } from "../lib/datasets.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { latest } from "../lib/live.js";
import { more } from "../parts/controls.js";
import { card, heading } from "../parts/layout.js";
import { blank, notice, warnings } from "../parts/states.js";
import { copied } from "./copying.js";
import { fields, hasAny, omit, pick, sectionOf } from "./fields.js";
import { guess, problemFields } from "./problem.js";
import { snippets } from "./snippets.js";

const TYPING_SECONDS = 0.35;
const LIMITS = ["tolerance", "max_seconds", "max_iterations"];

/**
 * A `route` has the `section` that it adds to, the `noun` and `verb` for that, its Python, and `own`, which makes
 * the cards that only it has: given the form, it gives their `elements`, the `names` that they fill, and `redraw`.
 */
export async function requestForm(view, route) {
  const [title, path] = [`New ${route.noun}`, `/v1/${route.section}`];
  view.title(title);
  const [known, recent] = await Promise.all([catalog(), recentDatasets()]);
  const schema = known.body(path);
  const spec = { dataset: null, problem: null, ...(await copied(view.query, known, schema)) };
  const datasets = recent.items.filter(({ state }) => state !== "failed");
  const wanted = view.query.get("dataset") ?? spec.dataset;
  if (wanted && !datasets.some(({ id }) => id === wanted))
    datasets.unshift(await get(`/v1/datasets/${encodeURIComponent(wanted)}`));
  const top = heading(title, { within: route.section, about: route.about });
  if (!datasets.length) {
    const upload = h("a.button.primary", { href: "/datasets" }, "Upload a file");
    return [
      top,
      h("section.card", blank("First, some data", `A ${route.noun} needs a dataset, and there is none yet.`, upload)),
    ];
  }

  const [cards, answer, code] = [h(".stack"), h(".stack", { "aria-live": "polite" }), snippets({ ...route, path })];
  const button = h("button.button.primary.whole", route.verb);
  const body = () => (Object.keys(spec.stop).length ? spec : omit(spec, ["stop"]));
  let [own, chosen] = [null, spec.dataset];

  function blame(error) {
    for (const input of cards.querySelectorAll("[data-field]"))
      input.ariaInvalid = input.dataset.field === error?.field ? "true" : null;
    const input = cards.querySelector("[aria-invalid]");
    for (let fold = input?.closest(".more"); fold; fold = fold.parentElement.closest(".more")) fold.open = true;
    fill(answer, error && notice("bad", null, error.message));
    return input;
  }

  const check = latest(async () => {
    await pause(TYPING_SECONDS);
    const complete = (schema.required ?? []).every((name) => spec[name]);
    if (view.signal.aborted || !complete || !known.parameters(path).some(({ name }) => name === "validate_only"))
      return blame(null);
    try {
      const plan = await post(path, { query: { validate_only: true }, body: body(), signal: view.signal });
      blame(null);
      const start = plan.method && [
        `It starts with `,
        h("b", plan.method),
        ". ",
        plan.reason && `${format.sentence(plan.reason).replace(/\.$/, "")}.`,
      ];
      fill(answer, notice("good", "Ready.", start), warnings(plan.warnings));
    } catch (error) {
      blame(error);
    }
  });

  function changed() {
    own.redraw();
    code.show(body());
    check();
  }

  async function choose(id) {
    const dataset = await get(`/v1/datasets/${id}`, { wait: 30, signal: view.signal });
    if (id !== chosen) spec.problem = guess(dataset);
    spec.dataset = chosen = id;
    const columns = dataset.table.map((column) => column.name);
    const place = (object, path) => ({ object, path, columns, changed });
    const stopRules = sectionOf(schema.properties.stop).properties;
    const stop = place((spec.stop ??= {}), "stop");
    const root = place(spec, "");
    own = route.own({ known, schema, spec, place, root, datasets });

    const rest = omit(schema.properties, ["dataset", "problem", "stop", ...own.names]);
    const shape =
      dataset.state === "ready"
        ? `${format.plural(dataset.rows, "row")}, ${format.plural(dataset.columns, "column")}.`
        : "It is still being read.";
    const rule = { choices: datasets.map((each) => [each.id, titleOf(each)]), description: shape };
    const picker = {
      object: { dataset: id },
      changed: () => choose(picker.object.dataset).then(() => cards.querySelector("select").focus(), blame),
    };
    const chooser = fields(picker, { dataset: rule });
    chooser.classList.add("pair");
    fill(
      cards,
      card(
        "Problem",
        {},
        chooser,
        problemFields(known, sectionOf(schema.properties.problem), place(spec.problem, "problem"), dataset.table),
      ),
      own.elements,
      card(
        "When to stop",
        {},
        fields(stop, pick(stopRules, LIMITS)),
        more("If the problem is not convex", false, fields(stop, omit(stopRules, LIMITS))),
      ),
      Object.keys(rest).length > 0 && h("section.card", more("More options", hasAny(spec, rest), fields(root, rest))),
    );
    changed();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      view.go(`/${route.section}/${(await post(path, { body: body() })).id}`);
    } catch (error) {
      button.ariaBusy = null;
      blame(error)?.focus();
    }
  }

  await choose(wanted ?? datasets[0].id);
  return [
    top,
    h(
      "form.split.form",
      { onsubmit, novalidate: true },
      cards,
      h(".stack.sticky", h("section.card", answer, button), code.element),
    ),
  ];
}
