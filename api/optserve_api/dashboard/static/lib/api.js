// Calls to the API.

import { h } from "./dom.js";
import { token } from "./session.js";

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/** A problem document. Its status is 0 if the server did not answer. */
class ApiError extends Error {
  constructor({ status = 0, detail = "the server is not answering; check that it is running", field } = {}) {
    super(detail);
    Object.assign(this, { status, field });
  }

  get passing() {
    return this.status === 0 || this.status > 500;
  }
}

/** Repeats a parameter for each item of a list, and leaves out those that are empty. */
export function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const search = new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== "")).toString();
  return search ? `${path}?${search}` : path;
}

function refusal(status, text, secret) {
  if (status === 401 && secret === token()) dispatchEvent(new Event("session-ended"));
  try {
    return new ApiError(JSON.parse(text));
  } catch {
    return new ApiError({ status, detail: `the server answered with status ${status}` });
  }
}

async function send(method, path, { query, body, wait, signal, secret = token() } = {}) {
  const headers = { Authorization: `Bearer ${secret}`, ...(wait && { Prefer: `wait=${wait}` }) };
  if (body) headers["Content-Type"] = "application/json";
  const options = { method, headers, signal, body: body && JSON.stringify(body) };
  for (;;) {
    const reply = await fetch(address(path, query), options).catch((error) => {
      throw signal?.aborted ? error : new ApiError();
    });
    if (reply.ok) return reply;
    if (reply.status !== 429) throw refusal(reply.status, await reply.text(), secret);
    await sitOut(reply.headers.get("Retry-After"));
  }
}

let sitting = 0;

/** Waits as long as a rate limit asks, and says so meanwhile. */
async function sitOut(retryAfter) {
  const banner = document.getElementById("throttled");
  banner.hidden = !++sitting;
  await pause((Number(retryAfter) || 1) + Math.random());
  banner.hidden = !--sitting;
}

export const get = async (path, options) => (await send("GET", path, options)).json();
export const post = async (path, options) => (await send("POST", path, options)).json();
export const remove = (path) => send("DELETE", path);

export async function download(path, query, name) {
  const href = URL.createObjectURL(await (await send("GET", path, { query })).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** By XMLHttpRequest, since fetch does not tell how much has been sent. */
export function upload(file, query, progress) {
  const request = new XMLHttpRequest();
  request.open("POST", address("/v1/datasets", { name: file.name, ...query }));
  request.setRequestHeader("Authorization", `Bearer ${token()}`);
  request.setRequestHeader("Content-Type", "application/octet-stream");
  request.upload.onprogress = ({ loaded, total }) => progress(loaded / total);
  return new Promise((resolve, reject) => {
    request.onerror = () => reject(new ApiError());
    request.onload = () => {
      if (request.status < 300) resolve(JSON.parse(request.responseText));
      else if (request.status === 429) {
        resolve(sitOut(request.getResponseHeader("Retry-After")).then(() => upload(file, query, progress)));
      } else reject(refusal(request.status, request.responseText, token()));
    };
    request.send(file);
  });
}
