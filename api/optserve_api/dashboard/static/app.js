// Chooses the page for an address. Each page is a module whose default export takes a view and gives elements.

import { address, remove } from "./lib/api.js";
import { identify } from "./lib/caller.js";
import { fill } from "./lib/dom.js";
import { forget, NAME, token } from "./lib/session.js";
import signInPage, { signIn } from "./pages/sign-in.js";
import { failure, loading } from "./parts/states.js";

// For each section, the pages of its list, of one of its items, and of its form.
const PAGES = {
  jobs: { list: "jobs", item: "job", new: "new-job" },
  comparisons: { list: "comparisons", item: "comparison", new: "new-comparison" },
  datasets: { list: "datasets", item: "dataset" },
  batches: { list: "batches", item: "batch", new: "new-batch" },
  pools: { list: "pools", item: "pools" },
  project: { list: "project", item: "project" },
};
const PATIENCE_MS = 150;

const main = document.querySelector("main");
const top = document.querySelector(".top");
let leaving = new AbortController();
let shown = null;

function go(target) {
  history.pushState(null, "", target);
  return show({ moved: true });
}

async function show({ moved = false, notice = null } = {}) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, section, id] = location.pathname.replace(/^\/$/, "/jobs").split("/");
  const view = {
    id,
    signal,
    notice,
    go,
    query: new URLSearchParams(location.search),
    reload: () => show(),
    /** Keeps the page's choices in its address, so that a reload or a copied link shows the same. */
    remember(query) {
      history.replaceState(null, "", (shown = address(location.pathname, query)));
    },
    title: (text) => signal.aborted || (document.title = `${text} · optserve`),
    fail(error) {
      if (signal.aborted) return;
      leaving.abort();
      fill(main, failure(error, section, view.reload));
    },
  };
  shown = location.pathname + location.search;
  top.hidden = !token();
  document.getElementById("offline").hidden = true;
  for (const link of top.querySelectorAll("nav a")) link.ariaCurrent = link.pathname === `/${section}` ? "page" : null;

  const slow = setTimeout(() => signal.aborted || fill(main, loading()), PATIENCE_MS);
  try {
    const pages = PAGES[section];
    view.caller = token() && (await identify());
    const form = view.caller?.scope === "read" ? "read-only" : pages.new;
    const name = id === "new" && pages.new ? form : pages[id ? "item" : "list"];
    const page = token() ? (await import(`./pages/${name}.js`)).default : signInPage;
    const content = await page(view);
    if (signal.aborted) return;
    fill(main, content);
    if (moved) scrollTo(0, 0);
    (main.querySelector("[autofocus]") ?? (moved ? main : null))?.focus({ preventScroll: true });
  } catch (error) {
    view.fail(error);
  } finally {
    clearTimeout(slow);
  }
}

/** Opens an address that was typed or followed from outside, which may carry the ticket of a sign-in link. */
async function arrive() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket === null) return location.pathname + location.search === shown || show();
  history.replaceState(null, "", location.pathname + location.search);
  const refused = await signIn(ticket).then(
    () => false,
    () => true,
  );
  return show({ notice: refused && "That link has been used, or is over an hour old. Sign in with a key." });
}

document.addEventListener("click", (event) => {
  const modified = event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  const row =
    event.target.closest("input, label, button, .pick") || !getSelection().isCollapsed
      ? null
      : event.target.closest("tr");
  const link = event.target.closest("a") ?? row?.querySelector("a.main");
  if (modified || !link || link.origin !== location.origin || link.target) return;
  event.preventDefault();
  if (link.hash) main.focus();
  else go(link.href);
});

document.getElementById("sign-out").addEventListener("click", async () => {
  leaving.abort();
  await remove("/session").catch(() => {}); // With the server away, forgetting the token is all there is to do.
  forget();
  show();
});

addEventListener("session-ended", () => {
  forget();
  show({ notice: "Your session has ended, or its key was revoked. Sign in again." });
});
addEventListener("storage", ({ key }) => [NAME, null].includes(key) && show()); // Another tab has signed in or out.
addEventListener("popstate", arrive);
arrive();
