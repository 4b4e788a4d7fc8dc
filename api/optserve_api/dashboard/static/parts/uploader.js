// Sends a file, with the readers' options, and opens the page of its dataset.

import { field } from "../forms/fields.js";
import { post, upload } from "../lib/api.js";
import { catalog } from "../lib/catalog.js";
import { recentDatasets, titleOf } from "../lib/datasets.js";
import { fill, h } from "../lib/dom.js";
import { bytes, sentence } from "../lib/format.js";
import { more } from "./controls.js";
import { notice } from "./states.js";

// The file that was sent last, so that it can be read again in another way without being chosen again.
export const sent = { id: null, file: null };

/** The inputs for every override of the readers' guesses. */
export async function overrides(options, columns = []) {
  const place = { object: options, columns, changed() {} };
  const rules = (await catalog()).parameters("/v1/datasets").filter(({ name }) => name !== "name");
  const ready = (await recentDatasets()).items.filter(({ state }) => state === "ready");
  const choices = (none) => [[undefined, none], ...ready.map((each) => [each.id, titleOf(each)])];
  const ofDatasets = {
    like: { label: "Read it like", choices: choices("no other") },
    y: { label: "Target from", choices: choices("this file") },
  };
  const rule = ({ name, schema }) => ({
    ...schema,
    ofColumns: name.endsWith("_columns"),
    ...ofDatasets[name],
  });
  return h(
    ".fields",
    rules.map((parameter) => field(place, parameter.name, rule(parameter))),
  );
}

/** `send` takes a file or its address on S3, and shows its progress or the refusal in `element`. */
export function sender(view, options) {
  const element = h(".stack");

  async function send(file) {
    const bar = h("progress", { value: 0, "aria-label": "Sent so far" });
    const linked = typeof file === "string";
    fill(element, !linked && h(".row.spread", h("span", `Sending ${file.name}, ${bytes(file.size)}`), bar));
    try {
      const { id } = await (linked
        ? post("/v1/datasets", { query: options, body: { url: file } })
        : upload(file, options, (share) => (bar.value = share)));
      Object.assign(sent, { id, file });
      if (!view.signal.aborted) view.go(`/datasets/${id}`);
    } catch (error) {
      fill(element, notice("bad", "The file was not taken.", sentence(error.message)));
    }
  }

  return { element, send };
}

export function dropZone(send, title, text) {
  function chosen({ target }) {
    const [file] = target.files;
    target.value = "";
    if (file) send(file);
  }

  const over = (on) => (event) => {
    event.preventDefault();
    zone.classList.toggle("over", on);
    if (event.dataTransfer.files.length && event.type === "drop") send(event.dataTransfer.files[0]);
  };
  const zone = h(
    "label.drop",
    { ondragover: over(true), ondragleave: over(false), ondrop: over(false) },
    h("input.unseen", { type: "file", onchange: chosen }),
    h("strong", title),
    h("small", text),
  );
  return zone;
}

export async function uploader(view) {
  const options = {};
  const { element, send } = sender(view, options);
  const formats = "CSV, Parquet, Arrow, xlsx, JSON Lines, LIBSVM, npy, npz or MatrixMarket, compressed or not.";
  const url = h("input.input", { "aria-label": "Address on S3", required: true, placeholder: "s3://bucket/folder/" });

  function onsubmit(event) {
    event.preventDefault();
    send(url.value.trim());
  }

  return h(
    "section.card.writes",
    { "aria-label": "Upload" },
    dropZone(send, "Drop a file here, or choose one", formats),
    element,
    more("Or read it from S3", false, h("form.inline", { onsubmit }, url, h("button.button", "Read"))),
    more("Say how to read it", false, await overrides(options)),
  );
}
