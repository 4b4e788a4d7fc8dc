import { h } from "../lib/dom.js";
import { blank } from "../parts/states.js";

/** Stands in for a form. */
export default function readOnlyPage(view) {
  view.title("Read only");
  const text = `To submit work, sign in with a key that has the scope submit. An admin of ${view.caller.project} can make one.`;
  return h("section.card", blank("Your key can only read", text));
}
