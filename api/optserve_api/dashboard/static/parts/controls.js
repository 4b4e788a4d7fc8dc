// Buttons, choices and dialogs.

import { download, post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";

/** Resolves to whether `action` was chosen. Without one, the dialog only informs. */
export function ask(title, text, action) {
  const button = (label, answer, classes = "") =>
    h(`button.button${classes}`, { onclick: () => dialog.close(answer) }, label);
  const buttons = h(".row", button(action ? "Keep" : "Close", ""), action && button(action, "yes", ".bad"));
  const dialog = h("dialog.card", { "aria-label": title }, h("h2", title), h("p.soft", text), buttons);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** A button that does one thing at a time, and says why if that fails. */
export function action(label, task, classes = "") {
  async function onclick() {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await task();
    } catch (error) {
      await ask("That did not work", `${sentence(error.message)}.`);
    } finally {
      button.ariaBusy = null;
    }
  }
  const button = h(`button.button${classes}`, { type: "button", onclick }, label);
  return button;
}

export const cancelButton = (path) => action("Cancel", () => post(`${path}/cancel`), ".bad.writes");

export const deleteButton = (view, section, noun, consequence) =>
  action(
    "Delete",
    async () => {
      if (!(await ask(`Delete this ${noun}?`, `${consequence} This cannot be undone.`, "Delete"))) return;
      await remove(`/v1/${section}/${view.id}`);
      view.go(`/${section}`);
    },
    ".bad.writes",
  );

/** `query` is a function, so that it has the choices of the moment. */
export const downloadButton = (label, path, query, name) =>
  action(label, () => download(path, query(), name), ".small");

/** A few choices side by side, each `[value, text]`. They are radio buttons, so the arrow keys move among them.
 *  The label must be the only one of its kind on the page. */
export function segments(label, choices, chosen, choose) {
  const option = ([value, text]) =>
    h(
      "label",
      h("input", {
        type: "radio",
        name: label,
        "aria-label": text,
        checked: value === chosen,
        onchange: () => choose(value),
      }),
      text,
    );
  return h(".segments", { role: "radiogroup", "aria-label": label }, choices.map(option));
}

/** Choices are `[value, text]`, and the values may be of any type. */
export function select(attributes, choices, chosen, choose) {
  const options = choices.map(([value, text]) => h("option", { selected: value === chosen }, text));
  const element = h("select.input", { ...attributes, onchange: () => choose(choices[element.selectedIndex][0]) });
  for (const option of options) element.add(option);
  return element;
}

export const more = (title, open, ...body) => h("details.more", { open }, h("summary", title), h(".stack", body));
