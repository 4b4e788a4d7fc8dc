// Keeping a page up to date, for as long as it is shown.

import { get, pause } from "./api.js";

const RETRY_SECONDS = 2;

export const hasEnded = ({ state }) => !["queued", "running", "parsing"].includes(state);

/** Calls `step` again and again until it gives true. It rests in a hidden tab and outlasts an outage. */
export async function repeat(view, seconds, step) {
  const banner = document.getElementById("offline");
  for (let done = false; !done;) {
    await pause(banner.hidden ? seconds : RETRY_SECONDS);
    while (document.hidden) await new Promise((wake) => addEventListener("visibilitychange", wake, { once: true }));
    if (view.signal.aborted) return;
    try {
      done = await step();
      banner.hidden = true;
    } catch (error) {
      if (!error.passing) return view.fail(error);
      banner.hidden = false;
    }
  }
}

/** Shows a resource now, and then every so many seconds until it has ended. The server answers at once when it does. */
export async function follow(view, path, first, show, seconds = 0.6) {
  await show(first);
  if (hasEnded(first)) return;
  repeat(view, 0.05, async () => {
    const now = await get(path, { wait: seconds, signal: view.signal });
    await show(now);
    return hasEnded(now);
  });
}

/** Runs one call at a time. Of those asked for meanwhile only the last is made, so the newest is shown last. */
export function latest(task) {
  let running = null;
  let again = false;
  async function drain() {
    try {
      while (again) {
        again = false;
        await task();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    again = true;
    return (running ??= drain());
  };
}
