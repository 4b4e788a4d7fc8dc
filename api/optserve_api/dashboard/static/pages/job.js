import { get } from "../lib/api.js";
import { catalog } from "../lib/catalog.js";
import { learnNames } from "../lib/datasets.js";
import { h, refill } from "../lib/dom.js";
import { follow, hasEnded } from "../lib/live.js";
import { continuation } from "../parts/continuing.js";
import { cancelButton, deleteButton } from "../parts/controls.js";
import { convergence } from "../parts/convergence.js";
import { details } from "../parts/details.js";
import { heldOut } from "../parts/held-out.js";
import { methodOf, penalties, status, titleOf } from "../parts/jobs.js";
import { heading, tags } from "../parts/layout.js";
import { neighbors } from "../parts/neighbors.js";
import { regularisationPath } from "../parts/path.js";
import { plane } from "../parts/plane.js";
import { scrubber } from "../parts/scrubber.js";
import { solution } from "../parts/solution.js";
import { keyFigures, verdict } from "../parts/verdict.js";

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
      hasEnded(job)
        ? deleteButton(view, "jobs", "job", "Its solution, metrics and iterates go with it.")
        : cancelButton(`/v1/jobs/${job.id}`),
    ],
  });
}

// Each of these gives the `elements` that show one sort of job, and `update`, which is given the job as it changes.

function indexPanels(view) {
  const [index, finder] = [solution(view), neighbors(view)];
  async function update({ result }) {
    finder.hidden = !result?.converged;
    if (!finder.hidden) await index.show(null);
  }
  return { elements: [finder, index.element], update };
}

function pathPanels(view) {
  const [path, refit] = [regularisationPath(view), solution(view)];
  const update = (job) => job.result && Promise.all([path.update(job), refit.show(null)]);
  return { elements: [path.element, refit.element], update };
}

function iteratePanels(view) {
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
  const update = (job) => Promise.all([curve.update(job), slider.update(job)]);
  return { elements: [picture.element, curve.element, scores.element, named.element], update };
}

export default async function jobPage(view) {
  const path = `/v1/jobs/${view.id}`;
  const [first, known] = await Promise.all([get(path), catalog()]);
  await learnNames([first.dataset]);
  view.title(titleOf(first));
  const [top, news, numbers, side] = [h("div"), h(".stack", { role: "status" }), h(".stack"), h(".stack")];
  const panels = first.path ? pathPanels : first.problem.kind === "neighbors" ? indexPanels : iteratePanels;
  const { elements, update } = panels(view);
  const left = h(".stack", elements);
  const columns = h(".split", left, side);

  await follow(view, path, first, (job) => {
    const graded = job.problem.kind !== "neighbors" && (job.result || !hasEnded(job));
    refill(top, head(view, job));
    refill(news, verdict(job));
    refill(numbers, graded && keyFigures(job));
    refill(side, continuation(view, job, known), details(job, known));
    left.hidden = columns.classList.toggle("lone", hasEnded(job) && !job.result);
    return left.hidden || update(job);
  });
  return [top, news, numbers, columns];
}
