import { learnNames } from "../lib/datasets.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { status, titleOf } from "../parts/jobs.js";
import { heading, tags, when } from "../parts/layout.js";
import { listing } from "../parts/listing.js";
import { blank } from "../parts/states.js";

const COLUMNS = [
  [
    "Batch",
    (batch) => [
      h("a.main", { href: `/batches/${batch.id}` }, titleOf(batch)),
      h("small", `by ${batch.group_by} `, tags(batch.labels)),
    ],
    ".text",
  ],
  ["Status", status],
  ["Groups", (batch) => format.count(batch.result?.groups ?? batch.progress?.total), ".number"],
  ["Failed", (batch) => format.count(batch.result && (batch.result.counts.failed ?? 0)), ".number.optional"],
  ["Submitted", (batch) => when(batch.created_at), ".number.optional"],
];

export default async function batchesPage(view) {
  view.title("Batches");
  const create = (text) => h("a.button.primary", { href: "/batches/new" }, text);
  const list = await listing(view, {
    label: "Batches",
    path: "/v1/batches",
    columns: COLUMNS,
    prepare: (batches) => learnNames(batches.map((batch) => batch.dataset)),
    empty: () =>
      blank(
        "No batches yet",
        "A batch fits one model for each value of a column, such as each shop, and gives them all in one file.",
        create("Fit by group"),
      ),
  });
  return [heading("Batches", { actions: create("New batch") }), list.element];
}
