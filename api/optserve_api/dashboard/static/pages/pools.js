import { address, get } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { repeat } from "../lib/live.js";
import { badge, card, figures, heading, table } from "../parts/layout.js";
import { notice } from "../parts/states.js";

function poolCard(pool) {
  const unit = pool.name === "cluster" ? "Nodes" : "Slots";
  const jobs = (state) => h("a", { href: address("/jobs", { state, pool: pool.name }) }, format.count(pool[state]));
  const columns = [
    ["Host", (worker) => worker.name, ".text"],
    ["Worker", (worker) => h("code.soft", worker.id), ".optional"],
    pool.workers.some((worker) => worker.devices.length) && [
      "GPU",
      (worker) => worker.devices.map((gpu) => `${gpu.name}, ${format.bytes(gpu.memory)}`).join("; "),
      ".text",
    ],
    ["Cores", (worker) => format.count(worker.cores), ".number.optional"],
    ["Memory", (worker) => format.bytes(worker.memory), ".number.optional"],
    [unit, (worker) => format.count(worker.slots), ".number"],
  ].filter(Boolean);
  const advice = ["Start one with ", h("code", `optserve worker --pool ${pool.name}`), "."];
  const stuck = pool.queued > 0 && !pool.slots;
  return card(
    pool.name,
    { tools: badge(pool.slots ? "up" : stuck ? "no_workers" : "idle"), flush: true },
    figures([
      [
        "Queued",
        jobs("queued"),
        pool.queued ? `the oldest for ${format.seconds(Math.round(pool.longest_wait))}` : "nothing waits",
      ],
      ["Running", jobs("running")],
      ["Workers", format.count(pool.workers.length)],
      [unit, format.count(pool.slots)],
    ]),
    pool.workers.length
      ? table(`Workers of ${pool.name}`, columns, pool.workers)
      : h("footer", notice(stuck ? "warn" : "quiet", "No worker is up.", advice)),
  );
}

export default async function poolsPage(view) {
  view.title("Pools");
  const cards = h(".stack");
  async function load() {
    refill(cards, (await get("/v1/pools", { signal: view.signal })).items.map(poolCard));
  }
  await load();
  repeat(view, 2, load);
  return [heading("Pools", { about: "Where jobs run, and how many are waiting." }), cards];
}
