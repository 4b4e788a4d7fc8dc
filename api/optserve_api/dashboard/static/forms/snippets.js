// A request as a curl command and as Python.

import { fill, h } from "../lib/dom.js";
import { action, segments } from "../parts/controls.js";
import { card } from "../parts/layout.js";

const WIDTH = 44;

/** A string in JSON's notation, which is Python's too. Characters that a terminal would act on are escaped. */
const quoted = (text) =>
  JSON.stringify(text).replace(
    /[\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
    (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

const JSON_WORDS = { true: "true", false: "false", null: "null" };
const PYTHON_WORDS = { true: "True", false: "False", null: "None" };

function literal(value, words, indent, step) {
  if (typeof value === "string") return quoted(value);
  if (value === null || typeof value !== "object") return words[value] ?? String(value);
  const inner = (part) => literal(part, words, indent + step, step);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const parts = Array.isArray(value)
    ? value.map(inner)
    : Object.entries(value).map(([name, part]) => `${quoted(name)}: ${inner(part)}`);
  const line = `${open}${parts.join(", ")}${close}`;
  if (line.length + indent.length <= WIDTH - 8) return line;
  return `${open}\n${parts.map((part) => indent + step + part).join(",\n")}\n${indent}${close}`;
}

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl({ path }, body) {
  return [
    `curl ${shellWord(location.origin + path)}`,
    '-H "Authorization: Bearer $OPTSERVE_API_KEY"',
    '-H "Prefer: wait=600"',
    `-d ${shellWord(literal(body, JSON_WORDS, "  ", "  "))}`,
  ].join(" \\\n  ");
}

function python({ noun, call, shown }, { dataset, ...rest }) {
  const write = (value) => literal(value, PYTHON_WORDS, "    ", "    ");
  const named = Object.entries(rest).map(([name, value]) => `${name}=${write(value)}`);
  const parts = dataset ? [write(dataset), ...named] : named;
  return [
    "from optserve_client import Client\n",
    `client = Client(${quoted(location.origin)})`,
    `${noun} = client.${call}(\n${parts.map((part) => `    ${part},\n`).join("")})`,
    `print(${shown})`,
  ].join("\n");
}

export function snippets(route) {
  const code = h("pre.code", { tabindex: 0, role: "region", "aria-label": "The request as code" });
  let [write, body] = [curl, {}];

  function show(given = body) {
    body = JSON.parse(JSON.stringify(given));
    fill(code, write(route, body));
    fill(copy, "Copy");
  }

  // Browsers offer the clipboard only over HTTPS and on localhost.
  const copy = action(
    "Copy",
    async () => {
      getSelection().selectAllChildren(code);
      await navigator.clipboard?.writeText(code.textContent);
      fill(copy, navigator.clipboard ? "Copied" : "Selected");
    },
    ".small",
  );

  const languages = segments(
    "Language",
    [
      [curl, "curl"],
      [python, "Python"],
    ],
    write,
    (chosen) => {
      write = chosen;
      show();
    },
  );
  return { element: card("As code", { tools: [languages, copy] }, code), show };
}
