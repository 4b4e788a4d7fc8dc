import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { remember } from "../lib/session.js";
import { notice } from "../parts/states.js";

/** Exchanges a key or a ticket for a session. The key itself is not kept. */
export async function signIn(secret) {
  remember((await post("/session", { secret })).token);
}

export default function signInPage(view) {
  view.title("Sign in");
  const key = h("input.input", {
    id: "key",
    type: "password",
    required: true,
    autofocus: true,
    pattern: "[ -~]+",
    autocomplete: "current-password",
  });
  const message = h(".stack", view.notice && notice("warn", null, view.notice));

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(key.value.trim());
      view.reload();
    } catch (error) {
      fill(message, notice("bad", null, `${sentence(error.message)}.`));
      key.select();
    }
  }

  return h(
    "form.card.gate",
    { onsubmit },
    h("img", { src: "/static/icon.svg", alt: "", width: 40, height: 40 }),
    h("div", h("h1", "Sign in to optserve"), h("p.soft", "Upload a problem, get a proven optimum back.")),
    message,
    h(".field", h("label", { for: "key" }, "API key"), key),
    h("button.button.primary", "Sign in"),
    h(
      "p",
      h(
        "small",
        h("code", "optserve serve"),
        " prints a link that signs you in, and keeps its key in ",
        h("code", "~/.optserve/api-key"),
        ".",
      ),
    ),
  );
}
