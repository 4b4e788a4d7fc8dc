// A slider over a job's stored iterates, which can also play them.

import { get, pause } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { hasEnded, latest } from "../lib/live.js";

const MOST_FRAMES = 120;
const PLAY_SECONDS = 5;
const LONGEST_FRAME_SECONDS = 0.4;

/** `show` is called with an iteration. Until the slider is moved, it keeps to the newest, and then to the best. */
export function scrubber(view, show) {
  let [stored, best, moved, playing, attempt] = [[], null, false, null, null];
  const slider = h("input", { type: "range", min: 0, max: 0, "aria-label": "Iterate", oninput });
  const button = h("button.button.small", { type: "button", onclick: () => (playing ? stop() : play()) }, "Play");
  const caption = h("output");
  const element = h(".scrubber", { hidden: true }, button, slider, caption);

  const draw = latest(async () => {
    const iteration = stored[slider.value];
    caption.value = slider.ariaValueText = `Iteration ${count(iteration)}${iteration === best ? ", best" : ""}`;
    await show(iteration).catch((error) => {
      if (error.status !== 404) throw error; // A new attempt has dropped it, as the next update will find.
    });
  });

  function oninput() {
    stop();
    moved = true;
    draw().catch(view.fail);
  }

  function stop() {
    playing = null;
    button.textContent = "Play";
  }

  async function play() {
    const turn = (playing = Symbol());
    const last = stored.length - 1;
    const stride = Math.ceil(last / MOST_FRAMES);
    moved = true;
    button.textContent = "Pause";
    for (
      let at = slider.valueAsNumber < last ? slider.valueAsNumber : 0;
      playing === turn && !view.signal.aborted;
      at += stride
    ) {
      slider.value = at;
      await Promise.all([
        draw().catch(view.fail),
        pause(Math.min((PLAY_SECONDS * stride) / last, LONGEST_FRAME_SECONDS)),
      ]);
      if (at >= last && playing === turn) stop();
    }
  }

  async function update(job) {
    // A new attempt replaces the trace, and the end adds the best iterate somewhere in it.
    const known = job.attempt === attempt && !hasEnded(job) ? stored : [];
    const page = await get(`/v1/jobs/${job.id}/iterates`, { query: { after: known.at(-1) }, signal: view.signal });
    const shown = stored[slider.value];
    [stored, attempt, best] = [[...known, ...page.items], job.attempt, job.result?.best_iteration];
    element.hidden = stored.length < 2;
    if (!stored.length) return;
    slider.max = stored.length - 1;
    const at = stored.indexOf(moved ? shown : best);
    slider.value = at < 0 ? slider.max : at;
    if (stored[slider.value] !== shown || hasEnded(job)) await draw();
  }

  return { element, update };
}
