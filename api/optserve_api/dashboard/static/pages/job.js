import { stated } from "../forms/copying.js";
import { get } from "../lib/api.js";
import { catalog } from "../lib/catalog.js";
import { learnNames, nameOf } from "../lib/datasets.js";
import { h, refill } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { follow, hasEnded } from "../lib/live.js";
import { cancelButton, deleteButton, downloadButton } from "../parts/controls.js";
import { convergence } from "../parts/convergence.js";
import { HELD_OUT, heldOut } from "../parts/held-out.js";
import { methodOf, penalties, status, titleOf } from "../parts/jobs.js";
import { card, entries, facts, heading, tags } from "../parts/layout.js";
import { neighbors } from "../parts/neighbors.js";
import { plane } from "../parts/plane.js";
import { scrubber } from "../parts/scrubber.js";
import { solution } from "../parts/solution.js";
import { timings } from "../parts/timings.js";
import { keyFigures, verdict } from "../parts/verdict.js";

const EXPORTS = { json: "JSON", sql: "SQL", parquet: "Parquet" };
const COUNTS = {
  rows: "Rows used",
  rows_without_target: "Left out for no target",
  rows_with_gaps: "Left out for gaps",
  filled: "Gaps filled with the mean",
  missing_levels: "Gaps taken as a level",
};

function head(view, job) {
  const again = (section, text) => h("a.button", { href: `/${section}/new?job=${job.id}` }, text);
  return heading(titleOf(job), {
    within: "jobs",
    id: job.id,
    status: status(job),
    about: [methodOf(job), penalties(job.problem) && ` · ${penalties(job.problem)}`, " ", tags(job.labels)],
    actions: [
      again("comparisons", "Compare methods"),
      again("jobs", "Edit a copy"),
      hasEnded(job) ? deleteButton(view, "jobs", "job", "Its solution, metrics and iterates go with it.") : cancelButton(`/v1/jobs/${job.id}`),
    ],
  });
}

function run(job) {
  const { reason, counters, device, relatedness } = job.result ?? {};
  return card("The run", {},
    reason && h("p.soft", format.sentence(reason)),
    facts([
      ["Method", methodOf(job)],
      job.comparison && ["Part of", h("a", { href: `/comparisons/${job.comparison}` }, "a comparison")],
      ["Pool", job.nodes > 1 ? `${job.pool}, ${job.nodes} nodes` : job.pool],
      device && device !== job.pool && ["Device", device],
      ...Object.entries(counters ?? {}).map(([name, count]) => count > 0 && !name.startsWith(HELD_OUT) && [format.words(name), format.number(count, 3)]),
      relatedness > 0 && ["Relatedness", format.number(relatedness)],
      ["Submitted", format.moment(job.created_at)],
    ]));
}

/** The statistics of a fit, and what became of the rows that had gaps. */
function fit({ deviance, null_deviance, dispersion, data }) {
  const explained = deviance >= 0 && null_deviance > 0 && ["Deviance explained", `${format.number(100 * (1 - deviance / null_deviance), 3)}%`];
  const total = (counts) => (typeof counts === "number" ? counts : Object.values(counts ?? {}).reduce((a, b) => a + b, 0));
  const counted = Object.entries(COUNTS).map(([name, title]) => total(data?.[name]) > 0 && [title, format.count(total(data[name]))]);
  const items = [...entries({ deviance, null_deviance }), explained, ...entries({ dispersion }), ...counted].filter(Boolean);
  return items.length > 1 && card("The fit", {}, facts(items));
}

function request(job, known) {
  const { dataset, solver: { method, ...settings } } = job;
  const problem = stated(job.problem, known.schema("ProblemSpec"), known.kinds.get(job.problem.kind)?.fields);
  const rest = { ...stated(settings, known.schema("SolverSpec"), known.methods.get(method)?.settings), ...stated(job.stop, known.schema("StopSpec")) };
  const link = h("a", { href: `/datasets/${dataset}` }, nameOf(dataset));
  return card("The request", { about: "Apart from its defaults." }, facts([["Dataset", link], ...entries(problem), ...entries(rest)]));
}

function downloads(job) {
  const path = `/v1/jobs/${job.id}`;
  const exported = ([kind, label]) => downloadButton(label, `${path}/export`, () => ({ format: kind }), `${job.id}.${kind}`);
  const model = job.problem.kind === "linear";
  return card("Export", { about: model && "A model that predicts without this server." },
    h(".row", model ? Object.entries(EXPORTS).map(exported) : downloadButton("Solution as JSON", `${path}/solution`, () => ({}), `${job.id}.json`)));
}

/** The panels that follow the run. */
function panels(view, { problem }) {
  if (problem.kind === "neighbors") {
    const [index, finder] = [solution(view, () => {}), neighbors(view)];
    async function update(job) {
      finder.hidden = !job.result?.converged;
      if (!finder.hidden) await index.show(null);
    }
    return { elements: [index.element, finder], update };
  }
  const [scores, picture] = [heldOut(view), plane(view)];
  const curve = convergence(view, scores.show);
  const named = solution(view, ({ iteration, has_points }) => {
    if (!has_points) return;
    if (picture.element.hidden) picture.element.append(slider.element);
    return picture.show(iteration);
  });
  const slider = scrubber(view, (iteration) => {
    curve.mark(iteration);
    return named.show(iteration);
  });
  curve.element.append(slider.element);

  async function update(job) {
    curve.element.hidden = hasEnded(job) && !job.result && !job.progress;
    await Promise.all([curve.update(job), slider.update(job)]);
  }
  return { elements: [picture.element, curve.element, scores.element, named.element], update };
}

export default async function jobPage(view) {
  const path = `/v1/jobs/${view.id}`;
  const [first, known] = await Promise.all([get(path), catalog()]);
  await learnNames([first.dataset]);
  view.title(titleOf(first));
  const [top, news, numbers, side] = [h("div"), h(".stack", { role: "status" }), h(".stack"), h(".stack")];
  const { elements, update } = panels(view, first);

  await follow(view, path, first, (job) => {
    const graded = job.problem.kind !== "neighbors" && (job.result || !hasEnded(job));
    refill(top, head(view, job));
    refill(news, verdict(job));
    refill(numbers, graded && keyFigures(job));
    refill(side, job.result && [timings(job.result.timings), fit(job.result)], run(job), job.result && downloads(job), request(job, known));
    return update(job);
  });
  return [top, news, numbers, h(".split", h(".stack", elements), side)];
}
