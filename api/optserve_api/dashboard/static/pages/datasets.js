import { titleOf } from "../lib/datasets.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, heading, when } from "../parts/layout.js";
import { listing } from "../parts/listing.js";
import { blank } from "../parts/states.js";
import { uploader } from "../parts/uploader.js";

const COLUMNS = [
  ["Name", (dataset) => h("a.main", { href: `/datasets/${dataset.id}` }, titleOf(dataset)), ".text"],
  ["Status", (dataset) => badge(dataset.state)],
  ["Format", (dataset) => format.value(dataset.reading?.format), ".optional"],
  ["Rows", (dataset) => format.count(dataset.rows), ".number"],
  ["Columns", (dataset) => format.count(dataset.columns), ".number.optional"],
  ["Size", (dataset) => format.bytes(dataset.bytes), ".number.optional"],
  ["Uploaded", (dataset) => when(dataset.created_at), ".number.optional"],
];

export default async function datasetsPage(view) {
  view.title("Datasets");
  const empty = () =>
    blank(
      "No datasets yet",
      "A file is read once, and then serves any number of jobs. Its content decides the format.",
    );
  const [upload, list] = await Promise.all([
    uploader(view),
    listing(view, { label: "Datasets", path: "/v1/datasets", columns: COLUMNS, empty }),
  ]);
  return [heading("Datasets"), upload, list.element];
}
