import { get } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { follow, hasEnded } from "../lib/live.js";
import { cancelButton, deleteButton, more } from "../parts/controls.js";
import { findings } from "../parts/findings.js";
import { comparisonTitle, penalties, status } from "../parts/jobs.js";
import { badge, heading, table } from "../parts/layout.js";
import { notice, warnings } from "../parts/states.js";

const REFRESH_SECONDS = 2; // Not often, since drawing may take a core from a run that is being timed.

function head(view, comparison) {
  const { id, problem, labels, runs, lower_bound } = comparison;
  const about = [
    penalties(problem),
    `${format.plural(labels.length, "solver")}, ${format.plural(runs.length, "run")}`,
    lower_bound !== null && `proven lower bound ${format.number(lower_bound, 10)}`,
  ];
  const ender = hasEnded(comparison)
    ? deleteButton(view, "comparisons", "comparison", "The jobs that it made go with it.")
    : cancelButton(`/v1/comparisons/${id}`);
  const actions = [h("a.button", { href: `/comparisons/new?comparison=${id}` }, "Edit a copy"), ender];
  return heading(comparisonTitle(comparison), {
    within: "comparisons",
    id,
    status: status(comparison),
    about: about.filter(Boolean).join(" · "),
    actions,
  });
}

function news(comparison) {
  const { runs, error } = comparison;
  const [done, now] = [runs.filter(hasEnded).length, runs.find(({ state }) => state === "running")];
  const failed = runs.find((run) => run.error);
  return [
    !hasEnded(comparison) &&
      notice(
        "busy",
        `${done} of ${format.plural(runs.length, "run")} done.`,
        now && ["Running ", h("b", now.label), "."],
      ),
    error
      ? notice("bad", "No run could be made.", format.sentence(error))
      : failed && notice("bad", `${failed.label} could not run.`, format.sentence(failed.error)),
    warnings(comparison.warnings),
  ];
}

const runTable = ({ runs, datasets }) =>
  table(
    "Runs",
    [
      [
        "Solver",
        (run) => [h("a.main", { href: `/jobs/${run.job}` }, run.label), h("small", run.error ?? run.message)],
        ".text",
      ],
      datasets.length > 1 && ["Dataset", (run) => run.dataset, ".text"],
      ["Seed", (run) => run.seed, ".number"],
      ["Status", (run) => badge(run.outcome ?? run.state)],
      ["Objective", (run) => format.number(run.objective, 10), ".number.optional"],
      ["Iterations", (run) => format.count(run.iterations), ".number.optional"],
      ["To tolerance", (run) => format.seconds(run.seconds_to_tolerance), ".number"],
    ],
    runs,
  );

export default async function comparisonPage(view) {
  const path = `/v1/comparisons/${view.id}`;
  const first = await get(path);
  view.title(comparisonTitle(first));
  const [top, notices, runs] = [h("div"), h(".stack", { role: "status" }), h(".ruled")];
  const { elements, update } = findings(view, first);
  await follow(
    view,
    path,
    first,
    (comparison) => {
      refill(top, head(view, comparison));
      refill(notices, news(comparison));
      refill(runs, runTable(comparison));
      return update(comparison);
    },
    REFRESH_SECONDS,
  );
  return [top, notices, elements, h("section.card.flush", more(`Every run (${first.runs.length})`, false, runs))];
}
