import { get, post, remove } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { action, ask, select } from "../parts/controls.js";
import { badge, card, facts, figures, heading, when } from "../parts/layout.js";
import { listing } from "../parts/listing.js";
import { blank, notice } from "../parts/states.js";

const POWERS = {
  read: "can read all that is in this project, and change nothing",
  submit: "can read, submit, cancel and delete in this project. Its keys are managed by an admin",
  admin: "can do everything in this project, and manage its keys",
  operator: "is the server's own. It can do everything in this project, and manage all projects and keys",
};

function storage({ stored_bytes: held, max_storage_bytes: most, retention_days: days, by_kind: kinds }) {
  const parts = Object.entries(kinds).filter(([, bytes]) => bytes > 0);
  return figures([
    ["Stored", format.bytes(held), most === null ? "no quota" : `of ${format.bytes(most)}`],
    ...parts.map(([kind, bytes]) => [format.words(kind), format.bytes(bytes)]),
    ["Ended work is kept", days === null ? "for good" : `${format.number(days)} days`],
  ]);
}

function limits(project) {
  const own = (value, show) => (value === null ? "the server's setting" : show(value));
  const prefixes = (list) => (list === null && project.name === "default" ? own(list) : list?.join(", ") || "nowhere");
  return card(
    "Limits",
    { about: "The server's operator sets them." },
    facts([
      ["Jobs running at once", own(project.max_running_jobs, format.count)],
      ["Requests a minute", own(project.requests_per_minute, format.count)],
      ["Reads from S3", prefixes(project.s3_read_prefixes)],
      ["Writes to S3", prefixes(project.s3_write_prefixes)],
    ]),
  );
}

async function keys(view) {
  const name = h("input.input", { "aria-label": "Name of the new key", placeholder: "Who or what it is for" });
  const made = h(".stack");
  let scope = "submit";

  async function create() {
    const { secret } = await post("/v1/keys", { body: { name: name.value, scope } });
    name.value = "";
    fill(made, notice("good", "Copy the key now; it cannot be shown again.", h("code", secret)));
    await list.restart();
  }

  async function revoke(key) {
    const text = `${key.id === view.caller.key ? "You are" : "Whoever uses it is"} signed out. This cannot be undone.`;
    if (!(await ask(`Revoke ${key.name || key.id}?`, text, "Revoke"))) return;
    await remove(`/v1/keys/${key.id}`);
    await list.restart();
  }

  const list = await listing(view, {
    label: "Keys",
    path: "/v1/keys",
    query: () => ({ project: view.caller.project }),
    columns: [
      ["Name", (key) => key.name, ".text"],
      ["Key", (key) => h("code.soft", key.id), ".optional"],
      ["Scope", (key) => key.scope],
      ["Created", (key) => when(key.created_at), ".number.optional"],
      ["", (key) => (key.revoked_at ? badge("revoked") : action("Revoke", () => revoke(key), ".small")), ".number"],
    ],
    empty: () => blank("No keys yet", "Make one for each person or program, so that each can be revoked alone."),
  });
  const scopes = ["read", "submit", "admin"].map((each) => [each, each]);
  const chooser = select({ "aria-label": "Scope of the new key" }, scopes, scope, (chosen) => (scope = chosen));
  chooser.style.width = "auto";
  return [card("New key", {}, h(".inline", name, chooser, action("Create", create, ".primary")), made), list.element];
}

export default async function projectPage(view) {
  const { project, scope } = view.caller;
  view.title(project);
  const read = (path) => get(path, { signal: view.signal });
  const [usage, own] = await Promise.all([read("/v1/usage"), read(`/v1/projects/${project}`)]);
  return [
    heading(`Project ${project}`, { about: `Your key ${POWERS[scope]}.` }),
    storage(usage),
    limits(own),
    ["admin", "operator"].includes(scope) && (await keys(view)),
  ];
}
