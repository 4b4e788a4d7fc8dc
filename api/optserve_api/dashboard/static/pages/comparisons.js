import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { comparisonTitle, penalties, status } from "../parts/jobs.js";
import { heading, when } from "../parts/layout.js";
import { listing } from "../parts/listing.js";
import { blank } from "../parts/states.js";

const MOST_LABELS = 6;

const solvers = ({ labels }) => [
  labels.slice(0, MOST_LABELS).map((label) => h("span.tag", label)),
  labels.length > MOST_LABELS && h("span.soft", ` and ${labels.length - MOST_LABELS} more`),
];

const COLUMNS = [
  [
    "Comparison",
    (each) => [
      h("a.main", { href: `/comparisons/${each.id}` }, comparisonTitle(each)),
      h("small", penalties(each.problem)),
    ],
    ".text",
  ],
  ["Solvers", solvers, ".text.optional"],
  ["Status", status],
  ["Tolerance", (each) => format.gap(each.tolerance), ".number.optional"],
  ["Submitted", (each) => when(each.created_at), ".number.optional"],
];

export default async function comparisonsPage(view) {
  view.title("Comparisons");
  const create = (text) => h("a.button.primary", { href: "/comparisons/new" }, text);
  const text =
    "Which solver is best on your problem? Run several against one proven bound, or tick some jobs in the list of jobs.";
  const empty = () => blank("No comparisons yet", text, create("Compare methods"));
  const list = await listing(view, { label: "Comparisons", path: "/v1/comparisons", columns: COLUMNS, empty });
  return [heading("Comparisons", { actions: create("New comparison") }), list.element];
}
