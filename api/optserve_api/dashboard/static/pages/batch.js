import { download, get } from "../lib/api.js";
import { catalog } from "../lib/catalog.js";
import { learnNames } from "../lib/datasets.js";
import { h, refill } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { follow, hasEnded } from "../lib/live.js";
import { action, cancelButton, deleteButton } from "../parts/controls.js";
import { request } from "../parts/details.js";
import { status, titleOf } from "../parts/jobs.js";
import { badge, card, figures, heading, table, tags } from "../parts/layout.js";
import { blank, notice, tally, warnings } from "../parts/states.js";
import { timings } from "../parts/timings.js";

function head(view, batch) {
  const path = `/v1/batches/${batch.id}`;
  const save = () => download(`${path}/output`, {}, `${batch.id}.parquet`);
  return heading(titleOf(batch), {
    within: "batches",
    id: batch.id,
    status: status(batch),
    about: [`One model for each ${batch.group_by} `, tags(batch.labels)],
    actions: [
      hasEnded(batch) ? deleteButton(view, "batches", "batch", "Its file goes with it.") : cancelButton(path),
      batch.bytes !== null && action(`Download Parquet, ${format.bytes(batch.bytes)}`, save, ".primary"),
    ],
  });
}

const REMARKS = [
  ["Group", ({ group }) => h("b", format.value(group)), ".text"],
  ["Outcome", ({ outcome }) => badge(outcome)],
  ["Why", ({ message }) => format.sentence(message), ".text"],
];

function remarks({ result, state }) {
  if (result?.remarks.length) {
    return card(
      "Groups to look at",
      { about: "Failures first. The file has every group.", flush: true },
      table("Remarks", REMARKS, result.remarks),
    );
  }
  const [title, text] = result
    ? ["Nothing to look at", "No group failed or gave a warning."]
    : ["No models", `The batch is ${state}.`];
  return h("section.card", blank(title, text));
}

function body(batch, known) {
  const { error, progress, result } = batch;
  const counts =
    result && Object.entries(result.counts).map(([outcome, count]) => [format.words(outcome), format.count(count)]);
  return [
    error && notice("bad", "The batch could not run.", format.sentence(error)),
    !hasEnded(batch) && tally(progress, "group"),
    result?.converged && notice("good", "Every group is proven optimal."),
    warnings(result?.warnings),
    result &&
      figures([
        ["Groups", format.count(result.groups)],
        ...counts,
        ["Solve time", format.seconds(result.timings.solve)],
      ]),
    h(".split", remarks(batch), h(".stack", result && timings(result.timings), request(batch, known))),
  ];
}

export default async function batchPage(view) {
  const path = `/v1/batches/${view.id}`;
  const [first, known] = await Promise.all([get(path), catalog()]);
  await learnNames([first.dataset]);
  view.title(titleOf(first));
  const [top, rest] = [h("div"), h(".stack")];
  await follow(view, path, first, (batch) => {
    refill(top, head(view, batch));
    refill(rest, body(batch, known));
  });
  return [top, rest];
}
