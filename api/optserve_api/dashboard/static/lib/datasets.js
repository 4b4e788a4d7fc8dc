// The names of datasets, for the pages that refer to them by id.

import { get } from "./api.js";

const names = new Map();

export const titleOf = (dataset) => dataset.name || dataset.id;
export const nameOf = (id) => names.get(id) ?? "a deleted dataset";

export async function recentDatasets() {
  const page = await get("/v1/datasets");
  for (const dataset of page.items) names.set(dataset.id, titleOf(dataset));
  return page;
}

/** After this, `nameOf` knows these. */
export async function learnNames(ids) {
  const unknown = () => [...new Set(ids)].filter((id) => !names.has(id));
  if (!unknown().length) return;
  const { next } = await recentDatasets();
  await Promise.all(unknown().map(async (id) => names.set(id, next && (await olderName(id)))));
}

async function olderName(id) {
  try {
    return titleOf(await get(`/v1/datasets/${id}`));
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}
