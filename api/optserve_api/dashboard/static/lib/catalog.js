// What the server can do, as it describes itself. The forms are made from this alone.

import { get } from "./api.js";

let loaded = null;

export async function catalog() {
  if (loaded) return loaded;
  const byName = async (path) => new Map((await get(path)).items.map((entry) => [entry.name, entry]));
  const [kinds, losses, methods, openapi] = await Promise.all([
    ...["/v1/kinds", "/v1/losses", "/v1/methods"].map(byName),
    get("/openapi.json"),
  ]);

  /** A schema with its references written out. */
  function inline(node) {
    if (Array.isArray(node)) return node.map(inline);
    if (node?.constructor !== Object) return node;
    const { $ref, ...own } = node;
    const target = $ref && inline(openapi.components.schemas[$ref.split("/").at(-1)]);
    return { ...target, ...Object.fromEntries(Object.entries(own).map(([key, part]) => [key, inline(part)])) };
  }

  const creating = (path) => inline(openapi.paths[path].post);
  return (loaded = {
    kinds,
    losses,
    methods,
    schema: (name) => inline(openapi.components.schemas[name]),
    body: (path) => creating(path).requestBody.content["application/json"].schema,
    parameters: (path) => creating(path).parameters.filter((parameter) => parameter.in === "query"),
  });
}
