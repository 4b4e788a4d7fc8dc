import { get } from "../lib/api.js";
import { titleOf } from "../lib/datasets.js";
import { fill, h, refill } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { follow, hasEnded } from "../lib/live.js";
import { action, deleteButton, more } from "../parts/controls.js";
import { badge, card, entries, facts, figures, heading, table } from "../parts/layout.js";
import { loading, notice, warnings } from "../parts/states.js";
import { dropZone, overrides, sender, sent } from "../parts/uploader.js";

const MOST_COLUMNS = 100;

function summary({ type, commonest = {}, example, min, max, mean }) {
  if (type === "number")
    return min === null
      ? ""
      : [`${format.number(min)} to ${format.number(max)}`, h("span.soft.optional", `, mean ${format.number(mean)}`)];
  const counted = Object.entries(commonest).sort(([, a], [, b]) => b - a);
  return counted.length
    ? counted.map(([level, count]) => h("span.tag", h("b", level), ` ${format.count(count)}`))
    : example;
}

const COLUMNS = [
  ["Name", (column) => [h("b", column.name), h("small.narrow", column.type)], ".text"],
  ["Type", (column) => (column.boolean ? "boolean" : column.type), ".optional"],
  ["Distinct", (column) => format.count(column.distinct ?? (column.levels || null)), ".number.optional"],
  [
    "Missing",
    (column) =>
      column.missing
        ? h("span", { title: `First in line ${column.first_missing_line}` }, format.count(column.missing))
        : h("span.soft", "0"),
    ".number",
  ],
  ["Values", summary, ".text"],
];

function columns(all) {
  const body = h("div");
  function draw(text) {
    const matching = all.filter((column) => column.name.toLowerCase().includes(text.toLowerCase()));
    const rest = `${format.count(Math.min(matching.length, MOST_COLUMNS))} of ${format.plural(all.length, "column")}`;
    fill(
      body,
      h(".ruled", table("Columns", COLUMNS, matching.slice(0, MOST_COLUMNS))),
      (text || all.length > MOST_COLUMNS) && h("footer", h("small", rest)),
    );
  }
  draw("");
  const search = h("input.input", {
    type: "search",
    "aria-label": "Find a column",
    placeholder: "Find a column",
    oninput: () => draw(search.value),
  });
  return card("Columns", { tools: all.length > 12 && search, flush: true }, body);
}

async function rereader(view, dataset) {
  const options = { ...dataset.options };
  const { element, send } = sender(view, options);
  const source = dataset.url ?? (sent.id === dataset.id && sent.file);
  const again = source
    ? h(
        ".row",
        action("Read it again", () => send(source), ".primary"),
      )
    : dropZone(send, "Choose the file again", "It becomes a new dataset, read in this way.");
  const inputs = await overrides(
    options,
    dataset.table.map((column) => column.name),
  );
  return h("section.card.writes", more("Read it in another way", dataset.state === "failed", inputs, again, element));
}

async function body(view, dataset) {
  const { state, error, rows, entries: stored, storage, reading, table: described } = dataset;
  if (state === "parsing")
    return [notice("busy", "Reading the file.", "A job can be submitted already; it waits for this."), loading()];
  const again = await rereader(view, dataset);
  if (state === "failed") return [notice("bad", "The file could not be read.", format.sentence(error)), again];
  const filled =
    storage === "sparse"
      ? `${format.number((100 * stored) / (rows * dataset.columns), 2)}% of entries are stored`
      : "every entry is stored";
  const read = card(
    "How it was read",
    {},
    facts([
      ...entries(reading),
      dataset.vectors.length > 0 && ["Beside the matrix", dataset.vectors.join(", ")],
      dataset.url && ["From", dataset.url],
      ["SHA-256", h("code", { title: dataset.sha256 }, `${dataset.sha256.slice(0, 16)}…`)],
      ["Uploaded", format.moment(dataset.created_at)],
    ]),
  );
  return [
    warnings(dataset.warnings),
    figures([
      ["Rows", format.count(rows)],
      ["Columns", format.count(dataset.columns)],
      ["Storage", format.words(storage), filled],
      ["File", format.bytes(dataset.bytes)],
    ]),
    h(".split", h(".stack", described.length > 0 && columns(described), again), read),
  ];
}

export default async function datasetPage(view) {
  const path = `/v1/datasets/${view.id}`;
  const [top, rest] = [h("div"), h(".stack")];
  await follow(view, path, await get(path), async (dataset) => {
    const link = (page, text, classes = "") => h(`a.button${classes}`, { href: `${page}?dataset=${dataset.id}` }, text);
    const uses = dataset.state !== "failed" && [
      link("/jobs", "Its jobs"),
      link("/comparisons/new", "Compare methods"),
      link("/jobs/new", "New job", ".primary"),
    ];
    const remover =
      hasEnded(dataset) && deleteButton(view, "datasets", "dataset", "Jobs that have ended keep their results.");
    view.title(titleOf(dataset));
    refill(
      top,
      heading(titleOf(dataset), {
        within: "datasets",
        id: dataset.id,
        status: badge(dataset.state),
        actions: [remover, uses],
      }),
    );
    refill(rest, await body(view, dataset));
  });
  return [top, rest];
}
