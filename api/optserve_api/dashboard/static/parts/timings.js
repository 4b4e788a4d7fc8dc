// Where a job's time went.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { seriesColour } from "../lib/plot.js";
import { card, facts, swatch } from "./layout.js";

export function timings({ queue, load, compile, solve, certificate = 0, communication = 0, standard_errors }) {
  // The proof and the communication are parts of `solve`.
  const parts = [
    ["Waiting in the queue", queue, 7],
    ["Loading the data", load, 4],
    ["Compiling", compile, 1],
    ["Solving", Math.max(solve - certificate - communication, 0), 0],
    ["Communicating", communication, 3],
    ["Proving the gap", certificate, 2],
    ["Standard errors", standard_errors, 5],
  ].filter(([, seconds]) => seconds > 0);
  const total = parts.reduce((sum, [, seconds]) => sum + seconds, 0);
  const share = ([name, seconds, colour]) =>
    h("span", { title: name, style: { flex: `${seconds / total} 0 2px`, "--colour": seriesColour(colour) } });
  return card(
    "Where the time went",
    { tools: h("span.soft", format.seconds(total)) },
    h(".shares", { "aria-hidden": "true" }, parts.map(share)),
    facts(parts.map(([name, seconds, colour]) => [[swatch(seriesColour(colour)), name], format.seconds(seconds)])),
  );
}
