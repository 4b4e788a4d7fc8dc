// The project and the scope that the session stands for.

import { get } from "./api.js";
import { token } from "./session.js";

let known = { token: null };

/** Shows them in the top bar, and hides what a key that only reads cannot do. */
export async function identify() {
  const secret = token();
  if (known.token !== secret) known = { token: secret, ...(await get("/v1/me", { secret })) };
  const readOnly = known.scope === "read";
  document.body.classList.toggle("read-only", readOnly);
  const link = document.getElementById("project");
  link.textContent = link.title = `Project: ${known.project}${readOnly ? " (read only)" : ""}`;
  return { project: known.project, scope: known.scope, key: known.key };
}
