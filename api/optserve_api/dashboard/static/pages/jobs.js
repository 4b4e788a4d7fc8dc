import { post } from "../lib/api.js";
import { catalog } from "../lib/catalog.js";
import { learnNames, nameOf, recentDatasets, titleOf as datasetTitle } from "../lib/datasets.js";
import { fill, h } from "../lib/dom.js";
import { plural, words } from "../lib/format.js";
import { action, select } from "../parts/controls.js";
import { JOB_COLUMNS, titleOf } from "../parts/jobs.js";
import { heading } from "../parts/layout.js";
import { listing } from "../parts/listing.js";
import { blank } from "../parts/states.js";

/** Each filter's choices. */
async function choices(chosenDataset) {
  const [known, datasets] = await Promise.all([catalog(), recentDatasets()]);
  const listed = new Map(datasets.items.map((dataset) => [dataset.id, datasetTitle(dataset)]));
  if (chosenDataset) {
    await learnNames([chosenDataset]);
    listed.set(chosenDataset, nameOf(chosenDataset));
  }
  const named = (names, text = String) => [...names].map((name) => [name, text(name)]);
  return {
    state: named(known.schema("State").enum, words),
    outcome: named(known.schema("Result").properties.outcome.enum, words),
    dataset: [...listed],
    kind: named(known.kinds.keys()),
    loss: named(known.losses.keys()),
    method: named(known.methods.keys()),
    pool: named(known.body("/v1/jobs").properties.pool.enum),
  };
}

export default async function jobsPage(view) {
  view.title("Jobs");
  const offered = await choices(view.query.get("dataset"));
  const filters = Object.fromEntries(
    [...Object.keys(offered), "label"].map((name) => [name, view.query.get(name) ?? ""]),
  );
  const picked = new Set();
  const together = h("span");

  function pick(job, on) {
    if (on) picked.add(job.id);
    else picked.delete(job.id);
    const compare = async () =>
      view.go(`/comparisons/${(await post("/v1/comparisons", { body: { jobs: [...picked] } })).id}`);
    fill(together, picked.size > 1 && action(`Compare ${plural(picked.size, "job")}`, compare, ".writes"));
  }

  const box = (job) =>
    h("input", {
      type: "checkbox",
      "aria-label": `Select ${titleOf(job)}, ${job.id}`,
      checked: picked.has(job.id),
      onchange: (event) => pick(job, event.target.checked),
    });

  function filter(name, value) {
    filters[name] = value;
    view.remember(filters);
    list.restart();
  }

  const bar = h(
    "search.filters",
    Object.entries(offered).map(([name, options]) =>
      select({ "aria-label": words(name) }, [["", `Any ${name}`], ...options], filters[name], (value) =>
        filter(name, value),
      ),
    ),
    h("input.input", {
      type: "search",
      "aria-label": "Label",
      placeholder: "label=value",
      value: filters.label,
      oninput: (event) => filter("label", event.target.value),
    }),
  );

  const list = await listing(view, {
    label: "Jobs",
    path: "/v1/jobs",
    query: () => filters,
    columns: [[h("span.unseen", "Select"), box, ".pick.writes"], ...JOB_COLUMNS],
    prepare(jobs) {
      bar.hidden = !jobs.length && !Object.values(filters).some(Boolean);
      return learnNames(jobs.map((job) => job.dataset));
    },
    empty() {
      if (Object.values(filters).some(Boolean)) {
        return blank(
          "No job matches",
          "No job passes all of these filters.",
          h("a.button", { href: "/jobs" }, "Clear the filters"),
        );
      }
      const first = offered.dataset.length ? ["/jobs/new", "Submit a job"] : ["/datasets", "Upload a file"];
      const text =
        "Upload a file and choose a loss. The answer comes with a proof of how close it is to the best possible.";
      return blank("No jobs yet", text, h("a.button.primary.writes", { href: first[0] }, first[1]));
    },
  });
  return [
    heading("Jobs", { actions: [together, h("a.button.primary", { href: "/jobs/new" }, "New job")] }),
    bar,
    list.element,
  ];
}
